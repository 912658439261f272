"""Queuety has a database of its own, behind a router that knows nothing of it. No admin, and no auth."""

from tests import settings as usual

SECRET_KEY = "tests"
USE_TZ = False
TIME_ZONE = "Asia/Kolkata"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
INSTALLED_APPS = ["queuety"]

DATABASES = {
    "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
    "replica": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
    "jobs": usual.DATABASES["default"],
}
DATABASE_ROUTERS = ["tests.integration.unusual.routers.Replicated"]
QUEUETY_DATABASE = "jobs"
