"""How many workflow runs, machines and batches are under way or have failed."""

from typing import Any

from queuety import db, tables
from queuety.models import batches, machines, workflows
from queuety.reports import tally
from queuety.reports.tally import Tally


@db.patient
def open_runs() -> dict[str, dict[str, Tally]]:
    """By kind, then status."""
    kinds: dict[str, tuple[Any, tuple[str, ...]]] = {
        "workflow": (tables.Workflow, workflows.STATUSES),
        "machine": (tables.StateMachine, machines.STATUSES),
        "batch": (tables.Batch, batches.STATUSES),
    }
    return {
        kind: {
            status: Tally.capped(model.objects.with_status(status)[: tally.CAP + 1].count(), tally.CAP)
            for status in statuses
            if status not in ("completed", "cancelled")
        }
        for kind, (model, statuses) in kinds.items()
    }
