from django.apps import apps
from django.contrib.auth.models import Permission
from django.test import Client

from tests.factories import StaffFactory


def logged_in(permissions, **options):
    client = Client(**options)
    client.user = StaffFactory(may=permissions)
    client.force_login(client.user)
    return client


def every_permission():
    return set(
        Permission.objects.filter(content_type__app_label="queuety").values_list("codename", flat=True)
    )


def every_row():
    tables = apps.get_app_config("queuety").get_models()
    return [row for model in tables for row in model.objects.order_by("pk").values()]


def told(response):
    return [str(message) for message in response.context["messages"]]
