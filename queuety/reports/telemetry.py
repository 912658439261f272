"""Every handler's recent profile."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from queuety import clock, db, tables
from queuety.admission import profiles
from queuety.admission.profiles import HandlerProfile
from queuety.db.distinct import distinct_values

MOST_HANDLERS = 1000
# The newest rows that are read. With a window of an hour, that is 500 handlers that never rest.
MOST_ROWS = 30_000


@dataclass(frozen=True)
class Measured:
    handler: str
    profile: HandlerProfile


@db.patient
def measured() -> list[Measured]:
    """By name. A handler that last ran before the window has an empty profile."""
    table = tables.HandlerTelemetry._meta.db_table
    names = distinct_values(table, "queuety_telemetry_handler", "handler", "1 = 1", "1 = 1", MOST_HANDLERS)
    recent = tables.HandlerTelemetry.objects.filter(recorded_at__gte=clock.Now(-profiles.window_seconds()))
    columns = ("handler", "runs", "errors", "total_ms", "max_ms", "memory_need_mb", "histogram")
    rows: defaultdict[str, list[Any]] = defaultdict(list)
    for row in recent.order_by("-recorded_at").values_list(*columns, named=True)[:MOST_ROWS]:
        rows[row.handler].append(row)
    return [Measured(name, profiles.Tally.of_rows(rows[name]).profile()) for name in names]
