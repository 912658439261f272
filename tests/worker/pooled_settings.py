"""With psycopg's pool on."""

from tests.settings import *  # noqa: F403
from tests.settings import DATABASES

DATABASES["default"]["OPTIONS"] = {"pool": {"min_size": 1, "max_size": 4}}
QUEUETY_RETENTION_DAYS = 11
