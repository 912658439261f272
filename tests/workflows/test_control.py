import pytest

import queuety
from queuety import clock
from queuety.jobs import duties
from queuety.models import Job, Workflow, WorkflowWatch
from queuety.testing import drain
from tests.workflows.handlers import broken, calls, count, double, first, hook, last, second, undo
from tests.workflows.helpers import events, finished, flow, job_statuses, one_attempt, retried, status
from tests.workflows.kinds import KINDS, STATE, carried_on

pytestmark = pytest.mark.django_db

every_kind = pytest.mark.parametrize("kind", KINDS)


@queuety.handler
def interrupted(state):
    """Stands for another process that acts while this step runs."""
    calls.append("interrupted")
    if calls.count("interrupted") == 1:
        context = queuety.current()
        for action in state["actions"]:
            getattr(queuety, action)(context.workflow_id)
        calls.append(("cancelled", context.cancelled, job_statuses(context.workflow_id)))
    return {"done": True}


@queuety.handler
def outlives_a_failure(state, item, index):
    calls.append(item)
    if calls == [1]:
        run_id = queuety.current().workflow_id
        queuety.cancel_job(Job.objects.latest("id").id)
        queuety.retry_workflow(run_id)
    return item


def at_step(kind, workflow=flow):
    """A run that has just entered a step of that kind."""
    run_id = KINDS[kind](workflow.then(count)).then(last).dispatch(STATE)
    one_attempt()
    return run_id


def assert_at_rest(run_id):
    row = Workflow.objects.get(id=run_id)
    assert (row.reserved_units, row.wake_at) == (0, None)
    assert not Job.objects.filter(finished_at=None).exists()
    assert not WorkflowWatch.objects.exists()


@every_kind
def test_in_a_loop_every_visit_starts_afresh(kind):
    once = carried_on(KINDS[kind](flow.then(count)).repeat_until("count", "n", 1).dispatch(STATE))
    ran = len(calls)
    run_id = KINDS[kind](flow.then(count)).repeat_until("count", "n", 3).dispatch(STATE)
    thrice = carried_on(run_id)
    assert (thrice.status, thrice.state | {"n": 1, "agent_workflow_ids": 0}) == (
        "completed",
        once.state | {"agent_workflow_ids": 0},
    )
    assert len(calls) == 4 * ran
    for used in ("transitions", "cost_units", "started_workflows"):
        assert thrice.budget[used] == 3 * once.budget[used]
    assert_at_rest(run_id)


@every_kind
def test_cancel(kind):
    run_id = at_step(kind, flow.on_cancel(hook))
    queuety.cancel_workflow(run_id)
    run = carried_on(run_id)
    assert (run.status, run.budget["cost_units"], calls.count("hook"), "last" in calls) == (
        "cancelled",
        1,
        1,
        False,
    )
    assert_at_rest(run_id)


@every_kind
def test_pause_and_resume(kind):
    run_id = at_step(kind)
    before = status(run_id)
    queuety.pause_workflow(run_id)
    paused = carried_on(run_id, rounds=1)
    assert (paused.status, paused.current_step, paused.budget) == (
        "paused",
        before.current_step,
        before.budget,
    )
    queuety.resume_workflow(run_id)
    assert (carried_on(run_id).status, calls.count("last")) == ("completed", 1)
    assert_at_rest(run_id)


@every_kind
@pytest.mark.parametrize("paused", [False, True])
def test_deadline_and_retry(kind, paused):
    expected = carried_on(at_step(kind))
    calls.clear()
    run_id = at_step(kind, flow.must_complete_within(hours=1).on_deadline(hook))
    if paused:
        queuety.pause_workflow(run_id)
    for timer in duties.timers:
        timer.bring_forward(3601)
    drain()
    assert ("deadline" in status(run_id).error, calls.count("hook"), "last" in calls) == (True, 1, False)
    assert_at_rest(run_id)
    queuety.retry_workflow(run_id)
    run = carried_on(run_id)
    assert (run.status, calls.count("count"), calls.count("last")) == ("completed", 1, 1)
    for used in ("transitions", "cost_units", "started_workflows"):
        assert run.budget[used] == expected.budget[used]


def test_a_step_that_ends_after_the_deadline_is_charged_and_not_run_again():
    run_id = flow.must_complete_within(60).then(first).dispatch()
    with clock.moved(61):
        one_attempt()
        assert (status(run_id).status, status(run_id).budget["cost_units"]) == ("failed", 1)
        assert (retried(run_id).status, calls) == ("completed", ["first"])


def test_a_retry_keeps_finished_branches():
    broken.add(2)
    run = finished(flow.for_each("items", double, "out"), {"items": [1, 2, 3]})
    assert (run.error, job_statuses(run.id)) == (
        "Step 'double': Item 1: 2 is broken",
        ["completed", "buried", "cancelled"],
    )
    broken.clear()
    queuety.retry_job(Job.objects.with_status("buried").get().id)
    drain()
    assert [output["double"] for output in status(run.id).state["out"]] == [2, 4, 6]
    assert (calls, status(run.id).budget["cost_units"]) == ([1, 2, 2, 3], 3)


def test_a_failure_names_the_job_of_the_branch_that_caused_it(caplog):
    broken.add(2)
    run = finished(flow.for_each("items", double), {"items": [1, 2, 3]})
    (record,) = [each for each in caplog.records if each.name == "queuety.workflows"]
    (event,) = [each for each in queuety.workflow_timeline(run.id) if each.event == "step_failed"]
    buried = Job.objects.with_status("buried").get()
    assert (record.workflow_id, record.job_id, event.job_id) == (run.id, buried.id, buried.id)


def test_cancelling_a_run_cancels_the_jobs_that_are_after_its_own():
    run_id = flow.then(first, queue="unserved").dispatch()
    follower = last.using(after=Job.objects.get().id).dispatch({})
    drain("default")
    queuety.cancel_workflow(run_id)
    assert queuety.job_status(follower).status == "cancelled"


def test_a_branch_that_is_still_stopping_at_the_retry_runs_again_once_it_has():
    run = finished(flow.for_each("items", outlives_a_failure, "out"), {"items": [1, 2]})
    assert (run.state["out"], run.budget["cost_units"], calls) == ([1, 2], 2, [1, 1, 2])


def test_a_step_that_is_running_when_its_run_is_paused_is_kept():
    run = finished(flow.then(interrupted).then(last), {"actions": ["pause_workflow"]})
    assert (run.status, run.state["done"], run.current_step) == ("paused", True, "last")
    queuety.resume_workflow(run.id)
    assert drain() == 1


def test_a_signal_sent_during_a_pause_waits_for_the_resume():
    run_id = flow.wait_for_signal("s").dispatch()
    queuety.pause_workflow(run_id)
    queuety.signal(run_id, "s")
    assert status(run_id).status == "paused"
    queuety.resume_workflow(run_id)
    assert status(run_id).status == "completed"


def test_compensations_wait_until_the_cancelled_step_has_stopped():
    run = finished(flow.then(first).compensate_with(undo).then(interrupted), {"actions": ["cancel_workflow"]})
    assert calls[2:] == [("cancelled", True, ["completed", "processing"]), ("undo", "actions", "first")]
    assert "done" not in run.state


saga = (
    flow.then(first)
    .compensate_with(undo)
    .delay()
    .then(second)
    .compensate_with(undo)
    .then(last)
    .compensate_with(undo)
)


def test_compensations_run_last_first_each_on_its_steps_state_and_past_any_budget():
    run = finished(saga.compensate_on_failure().max_cost_units(2))
    assert calls == ["first", "second", ("undo", "first", "second"), ("undo", "first")]
    assert (run.status, run.budget["cost_units"], events(run.id)[-2:]) == ("failed", 2, ["compensated"] * 2)
    for refused in (queuety.retry_workflow, lambda run_id: queuety.rewind_workflow(run_id, "first")):
        with pytest.raises(queuety.InvalidTransition, match="compensated"):
            refused(run.id)


def test_a_failure_compensates_only_when_asked_to():
    broken.add("last")
    finished(saga)
    assert calls == ["first", "second", "last"]


def test_a_compensation_that_fails_holds_up_no_other_and_can_be_retried_alone():
    broken.update(["last", ("undo", "first", "second")])
    run = finished(saga.compensate_on_failure())
    assert events(run.id)[-2:] == ["compensation_failed", "compensated"]
    broken.clear()
    queuety.retry_job(Job.objects.with_status("buried").latest("id").id)
    assert (drain(), calls[-1], status(run.id).status) == (1, ("undo", "first", "second"), "failed")


def test_each_visit_in_a_loop_is_compensated():
    run = finished(flow.then(count).compensate_with(undo).repeat_until("count", "n", 3).wait_for_input())
    queuety.cancel_workflow(run.id)
    assert drain() == 3


@pytest.mark.parametrize(
    ("state", "allowed"),
    [
        ("running", {"pause", "cancel"}),
        ("paused", {"resume", "cancel"}),
        ("failed", {"retry"}),
        ("completed", set()),
        ("cancelled", set()),
    ],
)
@pytest.mark.parametrize("action", ["pause", "resume", "cancel", "retry"])
def test_each_status_allows_only_its_calls(state, allowed, action):
    run_id = flow.max_cost_units(int(state != "failed")).then(first).dispatch()
    {
        "paused": queuety.pause_workflow,
        "cancelled": queuety.cancel_workflow,
        "completed": lambda _: drain(),
    }.get(state, status)(run_id)
    call = getattr(queuety, f"{action}_workflow")
    if action in allowed:
        call(run_id)
        assert events(run_id)[-1] != "step_started"
    else:
        with pytest.raises(queuety.InvalidTransition, match=f"is {state}"):
            call(run_id)
