"""A `spend()` or a lowered limit can leave more reserved than a budget covers. That work must not start."""

from queuety import tables
from queuety.budgets import Breach
from queuety.workflows import costs, lifecycle
from queuety.workflows.run import Run
from queuety.workflows.steps.for_each import ForEach


def cut_back(run: Run) -> None:
    """Takes reservations away until the rest fit: races' spare branches first, then whole runs."""
    holders = _holders(run)
    for holder in holders:
        make_room(holder, 0)
    for holder in holders:
        try:
            if holder.budget.reserved_units:
                costs.check(holder, 0)
            if holder.progress.get("open"):
                holder.budget.check_transition()
        except Breach as breach:
            lifecycle.fail(holder, breach)


def race_of(run: Run) -> ForEach | None:
    return run.step if run.entered and not run.has_ended and isinstance(run.step, ForEach) else None


def make_room(run: Run, units: int) -> None:
    if (race := race_of(run)) and units > (room := costs.room(run)):
        race.make_room(run, int(units - room))


def _holders(run: Run) -> list[Run]:
    """Newest first, since their jobs are the least likely to have started."""
    if not any(tree.tree_reserved_units and costs.tree_room(tree) < 0 for tree in costs.trees(run)):
        return [run]
    family = tables.Workflow.objects.filter(root_id=run.root_id, reserved_units__gt=0)
    ids = {run.id, run.root_id, *family.values_list("id", flat=True)}
    run.session.load(ids)
    return [run.session.runs[each] for each in sorted(ids & run.session.runs.keys(), reverse=True)]
