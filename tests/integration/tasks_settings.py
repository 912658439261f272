from tests.settings import *  # noqa: F403

INSTALLED_APPS = [*INSTALLED_APPS, "tests.integration"]  # noqa: F405
TASKS = {
    "default": {"BACKEND": "queuety.backend.QueuetyBackend"},
    "stubborn": {
        "BACKEND": "queuety.backend.QueuetyBackend",
        "QUEUES": ["default"],
        "OPTIONS": {"max_attempts": 2, "backoff": [60]},
    },
}
