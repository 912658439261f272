"""The one connection that Queuety uses, and its dialect."""

from typing import Any

from django.db import connections

from queuety.conf import settings
from queuety.db.base import Dialect
from queuety.db.mysql import MariaDB, MySQL
from queuety.db.postgresql import PostgreSQL
from queuety.db.sqlite import SQLite


def alias() -> str:
    return settings.DATABASE


def connection() -> Any:
    return connections[settings.DATABASE]


def dialect() -> Dialect:
    return dialect_of(connections[settings.DATABASE])


def left_in_transaction(wrapper: Any) -> bool:
    """Whether plain SQL has opened a transaction behind Django's back, on any of the project's databases."""
    return wrapper.vendor in ("postgresql", "sqlite", "mysql") and dialect_of(wrapper).in_transaction()


def dialect_of(wrapper: Any) -> Dialect:
    try:
        found: Dialect = wrapper.queuety_dialect
    except AttributeError:
        if wrapper.vendor == "mysql":
            found = (MariaDB if wrapper.mysql_is_mariadb else MySQL)(wrapper)
        else:
            found = {"sqlite": SQLite, "postgresql": PostgreSQL}[wrapper.vendor](wrapper)
        wrapper.queuety_dialect = found
    return found
