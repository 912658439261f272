import pytest

import queuety
from queuety import clock
from queuety.jobs import duties
from queuety.models import Job, MachineEvent, MachineKey, StateMachine
from queuety.testing import drain
from tests.machines.handlers import blank, planning, retried, send, session, settled, status
from tests.support import journal
from tests.support.hands import Hand

pytestmark = pytest.mark.django_db


def purged(final_status, age=0):
    purge = duties.purges["machines"](final_status, age)
    with clock.moved(10):
        while purge.step():
            pass
    return purge.removed


@pytest.mark.parametrize("by_job", [False, True])
def test_a_buried_action_fails_the_machine_and_is_charged_only_when_a_retry_completes_it(by_job):
    failed = settled(planning(session.max_cost_units(3), broken=True))
    assert (failed.error, failed.budget["cost_units"]) == (
        "State 'planning': ValueError: The model is down.",
        0,
    )
    journal.note("mended")
    queuety.retry_job(failed.job_id) if by_job else queuety.retry_machine(failed.id)
    assert (settled(failed.id).current_state, status(failed.id).budget["cost_units"]) == (
        "awaiting_review",
        3,
    )
    with pytest.raises(queuety.InvalidTransition, match="is waiting_event, so it cannot be retried"):
        queuety.retry_machine(failed.id)


def test_cancelling_the_job_fails_the_machine_until_it_is_retried():
    machine_id = planning()
    queuety.cancel_job(status(machine_id).job_id)
    assert status(machine_id).error.endswith("was cancelled.")
    assert retried(machine_id).current_state == "awaiting_review"


def test_cancelling_the_machine_cancels_its_job_for_good():
    machine_id = planning()
    queuety.cancel_machine(machine_id)
    cancelled = settled(machine_id)
    assert (cancelled.status, Job.objects.get().status, journal.entries("plan")) == (
        "cancelled",
        "cancelled",
        [],
    )
    for call in (
        queuety.cancel_machine,
        queuety.retry_machine,
        lambda _: queuety.retry_job(cancelled.job_id),
    ):
        with pytest.raises(queuety.InvalidTransition, match="is cancelled"):
            call(machine_id)


def test_the_output_of_an_action_that_outlives_a_cancel_is_dropped():
    machine_id, hand = planning(), Hand()
    (job_id,) = hand.fill()
    queuety.cancel_machine(machine_id)
    assert purged("cancelled") == 0
    hand.finish(job_id, text='{"late":1,"_event":"planned"}')
    assert (status(machine_id).status, status(machine_id).state) == ("cancelled", {})
    assert purged("cancelled") == 1


def test_a_retry_waits_for_the_action_that_is_still_being_stopped():
    machine_id, hand = planning(), Hand(slots=2)
    (job_id,) = hand.fill()
    queuety.set_machine_budget(machine_id, max_cost_units=0)
    queuety.set_machine_budget(machine_id, max_cost_units=3)
    queuety.retry_machine(machine_id)
    assert (status(machine_id).status, hand.fill()) == ("running", [])
    assert hand.finish(job_id) == [job_id]
    hand.finish(job_id, text='{"_event":"planned"}')
    assert (status(machine_id).current_state, status(machine_id).budget["cost_units"]) == (
        "awaiting_review",
        3,
    )


def test_a_machine_whose_job_was_deleted_can_be_retried():
    machine_id = planning(session.max_cost_units(3))
    with pytest.raises(queuety.InvalidTransition, match="is running"):
        queuety.retry_machine(machine_id)
    Job.objects.all().delete()
    assert retried(machine_id).current_state == "awaiting_review"


def test_the_action_of_a_deleted_machine_does_not_run():
    planning()
    StateMachine.objects.all().delete()
    drain()
    assert (Job.objects.get().status, journal.entries("plan")) == ("completed", [])


@pytest.mark.parametrize("ending", ["completed", "failed", "cancelled"])
def test_a_terminal_state_gives_its_status_and_is_final(ending, django_capture_on_commit_callbacks):
    heard = []

    def receiver(signal, machine_id, **_):
        heard.append(("completed" if signal is queuety.signals.machine_completed else "failed", machine_id))

    queuety.signals.machine_completed.connect(receiver)
    queuety.signals.machine_failed.connect(receiver)
    with django_capture_on_commit_callbacks(execute=True):
        machine_id = blank.state("z", terminal=ending).dispatch()
    assert StateMachine.objects.with_status(ending).get().finished_at
    assert heard == [(ending, machine_id)] * (ending != "cancelled")
    with pytest.raises(queuety.InvalidTransition, match="cannot be retried"):
        queuety.retry_machine(machine_id)


def test_retention_removes_an_old_machine_with_its_parts_and_keeps_its_key(monkeypatch):
    monkeypatch.setattr("queuety.jobs.retention.BATCH", 2)
    keyed = session.idempotency_key("k")
    done, waiting = settled(planning(keyed)).id, settled(planning()).id
    send(done, "approve", {"role": "editor"})
    assert (purged("completed", age=3600), purged("completed")) == (0, 1)
    assert StateMachine.objects.get().id == Job.objects.get().owner_id == waiting
    assert set(MachineEvent.objects.values_list("machine_id", flat=True)) == {waiting}
    assert keyed.dispatch() == MachineKey.objects.get().target_id == done
