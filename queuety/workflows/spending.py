"""`spend()`: real usage, charged to the run at once."""

from queuety import db
from queuety.budgets import Breach
from queuety.jobs.context import Attempt
from queuety.workflows import costs, fencing, lifecycle, overdrafts, slots, snapshots, timers
from queuety.workflows.charges import Charge
from queuety.workflows.run import Run
from queuety.workflows.session import Session


class RunCharge(Charge):
    def __init__(self, attempt: Attempt, units: int) -> None:
        super().__init__(attempt, units)
        self.run_id = attempt.workflow_id or 0
        self.visit, index = slots.split(attempt.job.owner_slot or 0)
        # Cleaning up is counted, but never stopped.
        self.is_limited = index <= slots.REDUCER

    def foresee(self, units: int) -> None:
        run = Session().get(self.run_id)
        if run and self.is_limited:
            self._judge(run, units - (race.spare_units(run) if (race := overdrafts.race_of(run)) else 0))

    @db.transactional
    def write(self) -> None:
        session = Session()
        run = session.get(self.run_id) if session.lock([self.run_id]) else None
        if run is None or not fencing.holds_job(self.attempt):
            return
        # A commit may have gone through although its answer was lost.
        if self.tried and snapshots.events(run.id).filter(event="spent", detail=self.receipt).exists():
            return
        self.tried = True
        if self.is_limited:
            overdrafts.make_room(run, self.units)
            self._judge(run, self.units)
        costs.book(run, charged=self.units)
        step = run.step_name if run.visit == self.visit else snapshots.step_of(run.id, self.visit)
        run.record("spent", step, job_id=self.attempt.job_id, cost_units=self.units, detail=self.receipt)
        if self.breach and not run.has_ended:
            lifecycle.fail(run, self.breach)
        overdrafts.cut_back(run)
        timers.finish(session)

    def _judge(self, run: Run, units: int) -> None:
        try:
            costs.check(run, units)
        except Breach as breach:
            self.breach = breach
