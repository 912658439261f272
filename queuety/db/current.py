"""The one connection that Queuety uses, and its dialect."""

import functools
from typing import Any

from django.core.signals import setting_changed
from django.db import connections
from django.dispatch import receiver

from queuety.conf import settings
from queuety.db.base import Dialect
from queuety.db.mysql import MariaDB, MySQL
from queuety.db.postgresql import PostgreSQL
from queuety.db.sqlite import SQLite


@functools.cache
def alias() -> str:
    """Remembered, since one dispatch asks for it several times."""
    return settings.DATABASE


@receiver(setting_changed)
def _forget_alias(**_: object) -> None:
    alias.cache_clear()


def connection() -> Any:
    return connections[alias()]


def dialect() -> Dialect:
    return dialect_of(connections[alias()])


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
