"""The same on the other side of UTC, with the admin and a user model of the project's own."""

from tests import settings as usual
from tests.integration.unusual.settings import *  # noqa: F403

TIME_ZONE = "America/Los_Angeles"
INSTALLED_APPS = [
    *(app for app in usual.INSTALLED_APPS if app != "tests.testapp"),
    "tests.integration.unusual",
]
AUTH_USER_MODEL = "unusual.Member"
MIDDLEWARE = usual.MIDDLEWARE
TEMPLATES = usual.TEMPLATES
ROOT_URLCONF = usual.ROOT_URLCONF
STATIC_URL = usual.STATIC_URL
