from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules


class QueuetyConfig(AppConfig):
    name = "queuety"
    verbose_name = "Queuety"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        autodiscover_modules("jobs", "workflows")
