"""Making a new run from an export: of another project's run, or, for a fork, of one here."""

import dataclasses
from typing import Any

from queuety import clock, db, tables
from queuety.budgets import Breach
from queuety.exceptions import InvalidOptions, InvalidPayload, QueuetyError
from queuety.text import brief, one_line
from queuety.workflows import lifecycle, timers
from queuety.workflows.advance import open_visit
from queuety.workflows.control import editing
from queuety.workflows.definition import Definition
from queuety.workflows.export import FORMAT, births, exported
from queuety.workflows.importing import GOING, Copy, checked
from queuety.workflows.rebuilding import rebuilt
from queuety.workflows.references import Data
from queuety.workflows.run import Run
from queuety.workflows.session import Session
from queuety.workflows.steps.base import StepFailed
from queuety.workflows.steps.branches import Branches


def replay_workflow(export: dict[str, Any]) -> int:
    """Recreates an exported run in the same status. Of a step under way, finished branches are kept."""
    version = export.get("format_version") if isinstance(export, dict) else None
    if type(version) is not int or version < 1:
        raise InvalidPayload(
            f"This is not a workflow's export, which is a dict with a format_version: {brief(export)}."
        )
    if version > FORMAT:
        raise InvalidPayload(
            f"The export has format {version}, which is newer than {FORMAT}. Upgrade Queuety."
        )
    try:
        definition = rebuilt(export["definition"])
        if definition.hash != export["definition_hash"]:
            raise InvalidPayload("Its definition does not have its definition_hash.")
        copy = checked(export, definition)
    except QueuetyError as error:
        raise InvalidPayload(f"The export cannot be replayed. {error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InvalidPayload(f"The export is damaged: {one_line(repr(error), 200)}.") from None
    return _create(copy, "replayed", None)


def fork_workflow(id: int) -> int:
    """Starts an independent run at the same step, with the same state, history and budget use."""

    @db.transactional
    def read() -> tuple[Data, Definition]:
        with editing(id) as run:
            return exported(run), run.definition

    export, definition = read()
    copy = checked(export, definition)
    copy.notes["fork"] = {"visit": max(event["visit"] for event in copy.events)}
    status = "completed" if copy.status == "completed" else "running"
    return _create(copy._replace(status=status, error=None, compensated=False), "forked", str(export["id"]))


@db.transactional
def _create(copy: Copy, event: str, detail: str | None) -> int:
    here = births(copy.awaited)
    if strangers := [run_id for run_id, born in copy.awaited.items() if here.get(str(run_id)) != born]:
        raise InvalidPayload(
            f"The export cannot be replayed. It waits for workflow {strangers[0]}, which is not in this "
            "database. Export the run again once that wait is over."
        )
    session = Session()
    (run_id,) = session.insert(copy.definition, [copy.state])
    run = session.adopt(run_id, copy.definition, copy.state)
    for model, rows in (
        (tables.WorkflowEvent, copy.events),
        (tables.WorkflowSignal, copy.signals),
        (tables.WorkflowArtifact, copy.artifacts),
    ):
        db.insert_many(model, (row | {"workflow_id": run_id} for row in rows))
    run.budget, run.tree_cost_units = dataclasses.replace(copy.budget), copy.tree_cost_units
    run.status = "running" if copy.status in GOING else copy.status
    run.position, run.error, run.undoing = copy.position, copy.error, 0 if copy.compensated else None
    run.visit = max((row["visit"] for row in copy.events), default=0) + 1
    for topic, notes in copy.notes.items():
        run.notes(topic).update(notes)
    lifecycle.set_deadline(run)
    if run.has_ended:
        run.changed["finished_at"] = clock.sql()
    run.record(event, run.step_name, detail=detail, state=copy.state)
    if copy.branches:
        _keep_branches(run, copy)
    timers.finish(session)
    return run_id


def _keep_branches(run: Run, copy: Copy) -> None:
    """The copy's budget has been charged for them, so it must not pay again."""
    if run.step_name is None or not isinstance(step := run.step, Branches):
        raise InvalidPayload("The export is damaged: it has branches, and its current step has none.")
    try:
        open_visit(run)
        step.take_over(run, copy.branches)
    except Breach:
        # A limit was lowered after the step began. It fails the copy when that enters the step.
        run.move_to(run.position)
    except (StepFailed, InvalidOptions) as error:
        raise InvalidPayload(f"The export is damaged: {error}") from None
    else:
        run.progress["cost"] = max(0, run.budget.cost_units - sum(row["cost_units"] for row in copy.events))
