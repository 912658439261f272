"""One module per system under test, imported only in the processes that the rig starts.

Each has `install()`, `submit(kind, number)`, `submit_many(kind, numbers)`, `serve()`, and `BACKLOG`, a query
that returns a row while any job is unfinished. `serve` runs one of the two workers, or both if `IS_POOL`.
"""

import json
import os

import django
import environ
from django.conf import settings

URL = os.environ.get("BENCHMARK_URL", "")
OPTIONS = json.loads(os.environ.get("BENCHMARK_OPTIONS", "{}"))
LIMIT = 3


def start_django(*apps, **more):
    database = environ.Env.db_url_config(URL) | {"CONN_MAX_AGE": None}
    if URL.startswith("sqlite"):
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
        database["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": pragmas}
    settings.configure(SECRET_KEY="-", INSTALLED_APPS=apps, DATABASES={"default": database}, **more)
    django.setup()


def in_thousands(numbers):
    return (numbers[start : start + 1000] for start in range(0, len(numbers), 1000))
