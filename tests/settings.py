"""SQLite unless DATABASE_URL says otherwise. Worker processes that a test starts use this module too."""

import os
import tempfile

import environ

env = environ.Env()

SECRET_KEY = "tests"
USE_TZ = True
TIME_ZONE = "UTC"
ROOT_URLCONF = "tests.urls"
STATIC_URL = "static/"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "queuety",
    "tests.testapp",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

DATABASES = {"default": env.db_url_config(os.environ.get("DATABASE_URL") or "sqlite://:memory:")}
# A file, not memory, so that other processes can open it; named so that runs side by side do not meet.
_name = f"test_queuety_{os.getpid()}"
_is_sqlite = "sqlite" in DATABASES["default"]["ENGINE"]
DATABASES["default"]["TEST"] = {"NAME": os.path.join(tempfile.gettempdir(), _name) if _is_sqlite else _name}
if "mysql" in DATABASES["default"]["ENGINE"]:
    # For Django's own tables, such as the admin's log. Queuety's columns name theirs.
    DATABASES["default"]["TEST"]["CHARSET"] = "utf8mb4"
if "QUEUETYTEST_DATABASE_NAME" in os.environ:
    DATABASES["default"]["NAME"] = os.environ["QUEUETYTEST_DATABASE_NAME"]
