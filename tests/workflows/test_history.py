import copy
import json
import random
from datetime import date

import pytest

import queuety
from queuety import clock
from queuety.models import Job, Workflow, WorkflowEvent
from queuety.testing import drain
from queuety.workflows import history, inspection
from tests.workflows.handlers import (
    below_three,
    broken,
    calls,
    count,
    double,
    echo,
    first,
    hook,
    last,
    on_item,
    second,
    total,
    undo,
)
from tests.workflows.helpers import events, finished, flow, one_attempt, retried, status

pytestmark = pytest.mark.django_db

ARTIFACTS = {"bytes": b"\0\xff", "text": "a\0é", "Text": "", "value": {"day": date(2030, 1, 2)}, "none": None}


@queuety.handler
def store(state):
    queuety.current().put_artifact("text", "replaced")
    for key, content in ARTIFACTS.items():
        queuety.current().put_artifact(key, content)


@queuety.handler(max_attempts=1)
def store_too_much(state):
    queuety.current().put_artifact("big", b"x" * 1001)


@queuety.handler(backoff=[0])
def stream(state):
    for word in state["words"][len(queuety.current().chunks) :]:
        calls.append(word)
        yield word
        if queuety.current().attempt == 1:
            raise ConnectionError
    return {"text": " ".join(queuety.current().chunks)}


@queuety.handler
async def stream_async(state):
    yield 1
    yield 2
    calls.append(queuety.current().chunks)


@queuety.handler
def alert(job_id):
    pass


everything = (
    flow.version("v2").max_cost_units(99).max_tree_cost_units(99).on_queue("q").with_priority(1).max_attempts(2)
    .must_complete_within(days=1).on_deadline(hook).on_cancel(hook).prune_state_after(50)
    .then(store, rate_limit=(50, 1), on_failure=alert).compensate_with(undo)
    .then(count.using(cost_units=2)).repeat_while("count", condition=below_three, max_iterations=5)
    .repeat_while("count", "n", expected=date(2030, 1, 1))
    .parallel([first, second]).for_each("items", double, reducer=total, mode="quorum", quorum=1).delay()
    .start_workflows("items", flow.then(on_item), group_key="g").run_workflow(flow.then(first))
    .wait_for_approval(timeout=60, on_timeout="last").wait_for_workflow_group("g")
    .wait_for_signal("go", match={"a": 1}).wait_for_signals(["x"]).then(last)
)  # fmt: skip


def test_the_timeline_tells_what_ran_and_what_it_cost():
    run = finished(flow.then(first, cost_units=3).for_each("items", double), {"items": [1, 2]})
    timeline = queuety.workflow_timeline(run.id)
    job_id = Job.objects.earliest("id").id
    assert [(event.event, event.step, event.job_id, event.cost_units) for event in timeline] == [
        ("started", None, None, 0),
        ("step_started", "first", job_id, 0),
        ("step_completed", "first", job_id, 3),
        ("step_started", "double", None, 0),
        ("step_completed", "double", None, 2),
        ("completed", None, None, 0),
    ]
    assert [event.duration_ms is not None for event in timeline] == [False, False, True, False, True, False]
    assert history.timeline(run.id, last=3) == timeline[-3:]


def test_history_holds_the_state_only_where_a_step_changed_it():
    run = finished(flow.for_each("items", double, "out").delay().then(last), {"items": list(range(20))})
    assert WorkflowEvent.objects.exclude(state=None).count() == 3
    assert set(Job.objects.values_list("payload", flat=True)) == {"[[],{}]"}
    assert queuety.workflow_state_at(run.id, "delay") == {key: run.state[key] for key in ("items", "out")}


def test_state_at_is_the_last_completion():
    run = finished(flow.then(count).repeat_until("count", "n", 3).then(first).wait_for_input())
    assert queuety.workflow_state_at(run.id, "count") == {"n": 3}
    for step, message in (("wait_for_input", "has not completed"), ("cuont", "Did you mean 'count'")):
        with pytest.raises(queuety.NotFound, match=message):
            queuety.workflow_state_at(run.id, step)


@pytest.mark.parametrize("attempts", [1, 3])
def test_rewind_restores_the_state_and_keeps_what_was_spent(attempts):
    run_id = flow.then(first).then(count).then(last).dispatch()
    for _ in range(attempts):
        one_attempt()
    queuety.rewind_workflow(run_id, "first")
    run = status(run_id)
    assert (run.status, run.current_step, run.state, run.finished_at) == (
        "running",
        "count",
        {"first": 1},
        None,
    )
    assert drain() == 2
    assert (status(run_id).state["n"], status(run_id).budget["cost_units"]) == (1, attempts + 2)


def test_rewind_follows_the_jump_that_the_step_made():
    run = finished(flow.then(echo).then(second).then(last), {"output": {"_next_step": "last"}})
    queuety.rewind_workflow(run.id, "echo")
    assert status(run.id).current_step == "last"


def test_artifacts_come_back_as_they_were_stored():
    run = finished(flow.then(store))
    assert queuety.workflow_artifacts(run.id) == ARTIFACTS
    assert queuety.workflow_artifact(run.id, "bytes") == b"\0\xff"
    with pytest.raises(queuety.NotFound):
        queuety.workflow_artifact(run.id, "text ")


def test_an_artifact_past_the_limit_is_refused(settings):
    settings.QUEUETY_MAX_PAYLOAD_BYTES = 1000
    assert "QUEUETY_MAX_PAYLOAD_BYTES" in finished(flow.then(store_too_much)).error


def test_a_stream_goes_on_from_its_stored_chunks_and_each_visit_starts_afresh():
    run = finished(flow.then(stream).then(count).repeat_until("stream", "n", 2), {"words": ["a", "b", "c"]})
    assert run.state["text"] == "a b c"
    assert calls == ["a", "b", "c", "count"] * 2


def test_an_async_generator_streams():
    assert finished(flow.then(stream_async)).status == "completed"
    assert calls == [[1, 2]]


def test_a_fork_is_independent_and_leaves_the_originals_steps_to_the_original():
    run = finished(flow.idempotency_key("k").then(first).compensate_with(undo).wait_for_approval().then(last))
    fork = status(queuety.fork_workflow(run.id))
    assert (fork.status, fork.state, fork.budget, fork.idempotency_key) == (
        run.status,
        run.state,
        run.budget,
        None,
    )
    queuety.cancel_workflow(fork.id)
    drain()
    assert (status(run.id).status, calls) == ("waiting_for_signal", ["first"])


def exported(run_id):
    return json.loads(json.dumps(queuety.export_workflow(run_id)))


def test_a_replay_of_every_kind_of_step_carries_on_like_the_original():
    run = finished(everything.idempotency_key("k"), {"items": [1, 2], "day": date(2030, 1, 1)})
    queuety.signal(run.id, "go", {"a": 1})
    copy_id = queuety.replay_workflow(exported(run.id))
    again = status(copy_id)
    for field in ("status", "state", "budget", "current_step", "definition_hash", "definition_version"):
        assert getattr(again, field) == getattr(run, field)
    assert again.idempotency_key is None
    assert queuety.workflow_artifacts(copy_id) == ARTIFACTS
    assert events(copy_id) == [*events(run.id), "replayed", "step_started"]
    assert exported(copy_id)["definition"] == exported(run.id)["definition"]
    queuety.approve_workflow(copy_id)
    queuety.signal(copy_id, "x")
    drain()
    assert (status(copy_id).status, status(run.id).status) == ("completed", "waiting_for_signal")


@pytest.mark.parametrize("state", ["completed", "failed", "cancelled", "paused"])
def test_a_replay_of_a_run_at_rest_runs_nothing(state):
    broken.update(["first"] * (state == "failed"))
    run_id = flow.on_cancel(hook).then(first).dispatch()
    {"cancelled": queuety.cancel_workflow, "paused": queuety.pause_workflow}.get(state, status)(run_id)
    drain()
    again = status(queuety.replay_workflow(exported(run_id)))
    assert (again.status, again.error, drain()) == (state, status(run_id).error, 0)
    if state == "failed":
        broken.clear()
        assert retried(again.id).status == "completed"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda e: e.update(format_version=2), "newer"),
        (lambda e: e.clear(), "not a workflow's export"),
        (lambda e: e.pop("state"), "damaged"),
        (lambda e: e.update(current_step="gone"), "no step has that name"),
        (lambda e: e["definition"]["budgets"].update(max_cost_units=9), "definition_hash"),
        (
            lambda e: e["definition"]["steps"][0]["handler"].update(name="os.getcwd", path="os.getcwd"),
            "not a handler",
        ),
        (
            lambda e: e["definition"]["steps"][0]["handler"].update(name="tests.workflows.handlers.note"),
            "not a handler",
        ),
        (lambda e: e["definition"]["steps"][0]["handler"]["options"].update(cost_units=-1), "cost_units"),
    ],
)
def test_a_bad_export_is_refused_and_creates_nothing(damage, message):
    export = exported(flow.then(first).dispatch())
    damage(export)
    with pytest.raises(queuety.InvalidPayload, match=message):
        queuety.replay_workflow(export)
    assert (Workflow.objects.count(), Job.objects.count(), calls) == (1, 1, [])


def test_any_damage_to_an_export_is_refused_or_harmless():
    run = finished(everything, {"items": [1]})
    queuety.signal(run.id, "go", {"a": 1})
    export, generator = exported(run.id), random.Random(5)
    for _ in range(300):
        damaged = holder = copy.deepcopy(export)
        while True:
            key = generator.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (isinstance(holder[key], dict | list) and holder[key] and generator.random() < 0.85):
                break
            holder = holder[key]
        holder[key] = generator.choice(
            [None, -1, 2**70, 1.5, "", "\0", "x" * 300, [], [[]], {}, {"$q": 1}, True]
        )
        before = Workflow.objects.count()
        try:
            assert status(queuety.replay_workflow(damaged)).name
        except queuety.InvalidPayload:
            assert Workflow.objects.count() == before


def test_a_run_is_inspected_in_a_fixed_number_of_queries(django_assert_num_queries):
    run_id = flow.then(first, cost_units=2).for_each("items", double, "out").dispatch({"items": [1, 2, 3]})
    one_attempt()
    one_attempt()
    row = Workflow.objects.light().get(id=run_id)
    with django_assert_num_queries(5):
        done, current = inspection.steps(row)
        counts = inspection.branch_counts(row)
        assert inspection.initial_state(row) == {"items": [1, 2, 3]}
        assert (len(inspection.jobs(row)), len(inspection.artifacts(row))) == (4, 0)
    assert (done.kind, done.completions, done.cost_units, done.is_current) == ("then", 1, 2, False)
    assert (current.is_current, current.arguments["handler"]) == (True, double.name)
    assert (counts["completed"], counts["pending"]) == (1, 2)


def replayed(run_id):
    return queuety.replay_workflow(exported(run_id))


@pytest.mark.parametrize("copy_of", [queuety.fork_workflow, replayed])
@pytest.mark.parametrize("standing", ["running", "paused", "failed", "at the reducer"])
def test_a_copy_keeps_the_finished_branches_that_its_budget_has_paid_for(copy_of, standing):
    run_id = flow.max_cost_units(3).for_each("items", double, reducer=total).dispatch({"items": [1, 2, 3]})
    broken.update([2] * (standing == "failed"))
    for _ in range({"failed": 2, "at the reducer": 3}.get(standing, 1)):
        one_attempt()
    if standing == "paused":
        queuety.pause_workflow(run_id)
    copy = status(copy_of(run_id))
    assert copy.status == (status(run_id).status if copy_of is replayed else "running")
    assert copy.budget == status(run_id).budget
    if standing != "failed":
        queuety.cancel_workflow(run_id)
    calls.clear()
    broken.clear()
    if copy.status != "running":
        assert drain() == 0
        (queuety.retry_workflow if standing == "failed" else queuety.resume_workflow)(copy.id)
    drain()
    assert calls == [2, 3] * (standing != "at the reducer") + ["total"]
    assert status(copy.id).state["total"] == 12
    assert sum(event.cost_units for event in queuety.workflow_timeline(copy.id)) == 3


def test_a_fork_asks_again_for_an_output_that_was_refused():
    run = finished(flow.parallel([first, echo]), {"output": 7})
    queuety.fork_workflow(run.id)
    drain()
    assert calls == ["first", "echo", "echo"]


@pytest.mark.parametrize(
    "damage",
    [
        {"branches": [{"index": 2, "output": 1}]},
        {"branches": [{"index": -1, "output": 1}]},
        {"branches": [{"index": 0, "output": {"$q": 1}}]},
        {"state": {"items": 1}},
        {"current_step": "delay"},
        {"current_step": None},
    ],
)
def test_branches_that_do_not_fit_their_export_are_refused(damage):
    run_id = flow.for_each("items", double).delay().dispatch({"items": [1, 2]})
    one_attempt()
    with pytest.raises(queuety.InvalidPayload):
        queuety.replay_workflow(exported(run_id) | damage)
    assert (Workflow.objects.count(), Job.objects.count()) == (1, 2)


@pytest.mark.parametrize("elsewhere", ["no such run", "another run"])
def test_a_replay_waits_only_for_the_very_runs_that_the_original_waited_for(elsewhere):
    team = (
        flow.then(first).compensate_with(undo).start_agents("items", flow.wait_for_input()).wait_for_agents()
    )
    run = finished(team.compensate_on_failure(), {"items": [1]})
    export = exported(run.id)
    assert status(queuety.replay_workflow(export)).waiting_for == run.waiting_for
    drain()
    child = Workflow.objects.filter(id__in=run.waiting_for)
    child.delete() if elsewhere == "no such run" else child.update(created_at=clock.Now(-60))
    before = Workflow.objects.count()
    with pytest.raises(
        queuety.InvalidPayload, match=f"waits for workflow {run.waiting_for[0]}, which is not"
    ):
        queuety.replay_workflow(export)
    assert (Workflow.objects.count(), drain()) == (before, 0)
