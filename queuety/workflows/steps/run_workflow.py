"""A child that runs on the parent's state, and whose fate is the parent's."""

import functools
from typing import TYPE_CHECKING, Any

from queuety import db
from queuety.budgets import Breach, Budget
from queuety.workflows import lifecycle, watches
from queuety.workflows.references import Data
from queuety.workflows.run import Run
from queuety.workflows.steps.base import Done, Step, StepFailed

if TYPE_CHECKING:
    from queuety.workflows.definition import Definition


class HasChild(Step):
    @functools.cached_property
    def child(self) -> "Definition":
        return self.definition.nested(self.spec["child"])

    def check_child_state(self, size: int) -> None:
        try:
            Budget(self.child.limits).check_state(size)
        except Breach as breach:
            raise Breach(breach.budget, f"In the child {self.child.name!r}, {breach}") from None


class RunWorkflow(HasChild):
    kind = "run_workflow"
    status = "waiting_for_workflows"

    @staticmethod
    def define(child: Data) -> Data:
        return {"child": child}

    def enter(self, run: Run, opening: db.Row) -> None:
        self.check_child_state(run.budget.state_bytes)
        session = run.session
        ids = session.insert(self.child, [run.state_text], parent_id=run.id, root_id=run.root_id)
        session.adopt(ids[0], self.child, run.state_text, run)
        run.progress["child"] = ids[0]
        watches.watch(run, ids)

    def waiting_for(self, run: Run) -> list[Any]:
        return [run.progress["child"]]

    def poll(self, run: Run) -> Done | None:
        child = run.session.get(run.progress["child"])
        if child is None:
            raise StepFailed(f"Its child, workflow {run.progress['child']}, has been deleted.")
        if child.status == "completed":
            return Done(child.state)
        if child.has_ended:
            fate = f"failed. {child.error}" if child.status == "failed" else "was cancelled."
            raise StepFailed(f"Its child, workflow {child.id} ({self.child.name}), {fate}")
        return None

    def leave(self, run: Run) -> None:
        watches.stop(run)
        child = run.session.get(run.progress["child"])
        if child is not None and not child.has_ended:
            lifecycle.cancel(child)

    def failed_children(self, run: Run) -> list[Run]:
        child = run.session.get(run.progress["child"])
        return [child] if child is not None and child.status == "failed" else []

    def reopen(self, run: Run) -> None:
        child = run.session.get(run.progress["child"])
        if child is not None and lifecycle.may_retry(child):
            lifecycle.retry(child)
        if child is None or child.status in ("failed", "cancelled"):
            return super().reopen(run)
        watches.watch(run, [child.id])
