"""What every handler's recent attempts took."""

import itertools

from queuety import clock, db, tables
from queuety.admission.profiles import Tally


@db.patient
def recent(seconds: float) -> dict[str, Tally]:
    """By handler, the busiest first. It reads one row per handler and minute."""
    rows = tables.HandlerTelemetry.objects.filter(recorded_at__gte=clock.Now(-seconds))
    # Sorted here, or the planner would walk all the history by handler to save the sort.
    by_handler = itertools.groupby(sorted(rows, key=lambda row: row.handler), lambda row: row.handler)
    tallies = [(name, Tally.of_rows(own)) for name, own in by_handler]
    return dict(sorted(tallies, key=lambda each: -each[1].runs))
