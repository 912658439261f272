"""How many workflow runs, machines and batches are under way or have failed."""

from queuety import tables
from queuety.models import batches, machines, workflows
from queuety.reports import runs
from queuety.reports.tally import Tally


def open_runs() -> dict[str, dict[str, Tally]]:
    """By kind, then status."""
    kinds = (
        ("workflow", tables.Workflow, workflows.STATUSES),
        ("machine", tables.StateMachine, machines.STATUSES),
        ("batch", tables.Batch, batches.STATUSES),
    )
    return {
        kind: {each: runs.count(model, each) for each in statuses if each not in ("completed", "cancelled")}
        for kind, model, statuses in kinds
    }
