from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction

import queuety
from queuety.machines import inspection
from queuety.models import Job, MachineEvent, MachineKey, StateMachine
from queuety.testing import assert_dispatched, assert_not_dispatched
from tests.machines.handlers import (
    blank,
    echo,
    events,
    is_editor,
    plan,
    planning,
    send,
    session,
    settled,
    status,
)
from tests.support import journal

pytestmark = pytest.mark.django_db


@queuety.handler
async def is_large(state, event, payload):
    return state.pop("amount") > 100


@queuety.handler
def explodes(state, event, payload):
    raise ZeroDivisionError


@queuety.handler
def unstorable(state, event, payload):
    return {"_event": "go", "tags": {1}}


def test_a_session_goes_from_its_first_state_to_its_end():
    machine_id = session.version("v1").dispatch({"thread": 42})
    assert (status(machine_id).status, status(machine_id).available_events) == (
        "waiting_event",
        ["user_message"],
    )
    send(machine_id, "user_message", {"text": "hi"})
    assert (status(machine_id).status, status(machine_id).available_events) == ("running", [])
    assert settled(machine_id).available_events == ["approve", "reject"]
    send(str(machine_id), "approve", {"role": "editor"})

    done = status(machine_id)
    assert (done.status, done.current_state, done.state) == ("completed", "done", {"thread": 42, "plans": 1})
    assert (done.definition_version, done.definition_hash) == ("v1", session.version("v1").definition_hash)
    assert (done.budget["transitions"], done.budget["cost_units"]) == (3, 3)
    assert done.finished_at >= done.created_at
    (call,) = journal.entries("plan")
    assert (call.trigger, call.payload, call.machine) == ("user_message", {"text": "hi"}, machine_id)
    assert [
        (e.event, e.state, e.detail, e.payload, e.cost_units) for e in queuety.machine_timeline(machine_id)
    ] == [
        ("started", "awaiting_user", None, {"thread": 42}, 0),
        ("transitioned", "planning", "user_message", {"text": "hi"}, 0),
        ("action_started", "planning", None, None, 0),
        ("action_completed", "planning", None, None, 3),
        ("transitioned", "awaiting_review", "planned", {"by": "planner"}, 0),
        ("transitioned", "done", "approve", {"role": "editor"}, 0),
        ("completed", "done", None, None, 0),
    ]


def test_a_refused_event_says_why_and_changes_nothing():
    machine_id = planning()

    def refused(event, reason, payload=None):
        before = status(machine_id), events(machine_id)
        with pytest.raises(queuety.InvalidTransition, match=reason):
            send(machine_id, event, payload)
        assert (status(machine_id), events(machine_id)) == before

    refused("planned", "action is under way")
    settled(machine_id)
    refused("aprove", "takes 'approve', 'reject', not 'aprove'. Did you mean 'approve'")
    refused("Approve", "not 'Approve'")
    refused("approve", "did not pass tests.machines.handlers.is_editor", {"role": "guest"})
    send(machine_id, "approve", {"role": "editor"})
    refused("reject", "has ended as completed")


def test_bad_arguments_are_named():
    machine_id = session.dispatch()
    with pytest.raises(queuety.InvalidPayload, match=r"payload\['tags'\]"):
        send(machine_id, "user_message", {"tags": {1}})
    with pytest.raises(queuety.InvalidOptions, match="event's name must be a string"):
        send(machine_id, None)
    with pytest.raises(queuety.InvalidPayload, match="machine's state must be a dict"):
        session.dispatch([1])
    for call in (status, queuety.machine_timeline, queuety.retry_machine, lambda each: send(each, "go")):
        with pytest.raises(queuety.NotFound, match="no machine with the id"):
            call(machine_id + 1)
    assert events(machine_id) == ["started"]


@pytest.mark.parametrize(("amount", "target"), [(Decimal("100.5"), "manager"), (5, "paid")])
def test_the_first_guard_that_agrees_chooses_and_cannot_change_the_state(amount, target):
    claim = blank.state("new").on("file", "manager", guard=is_large).on("file", "paid")
    machine_id = claim.state("manager").state("paid").dispatch({"amount": amount, "text": "\0\ud800"})
    send(machine_id, "file")
    assert status(machine_id).current_state == target
    assert status(machine_id).state == {"amount": amount, "text": "\0\ud800"}


def test_a_guards_error_is_the_senders():
    machine_id = blank.state("a").on("go", "a", guard=explodes).dispatch()
    with pytest.raises(ZeroDivisionError):
        send(machine_id, "go")
    assert events(machine_id) == ["started"]


def test_an_initial_action_has_no_event_and_a_terminal_one_runs_before_the_end():
    machine = blank.state("z", terminal="completed").action(echo).state("a").action(plan).on("planned", "z")
    done = settled(machine.initial("a").dispatch({"output": {"told": True}}))
    assert (done.status, done.state["told"]) == ("completed", True)
    assert [(call.trigger, call.payload) for call in journal.entries("plan")] == [(None, {})]


@pytest.mark.parametrize("output", [None, {"_event": None}])
def test_an_action_without_an_event_leaves_the_machine_waiting(output):
    waiting = settled(blank.state("a").action(echo).on("again", "a").dispatch({"output": output}))
    assert (waiting.status, waiting.available_events) == ("waiting_event", ["again"])
    send(waiting.id, "again")
    assert (settled(waiting.id).budget["cost_units"], len(journal.entries("echo"))) == (2, 2)


def test_the_guards_of_an_actions_event_see_its_output():
    machine = blank.state("a").action(echo).on("go", "large", guard=is_large).on("go", "small")
    machine = machine.state("large").state("small")
    output = {"amount": 500, "_event": "go", "_guarded_target": "small"}
    moved = settled(machine.dispatch({"amount": 1, "output": output}))
    assert (moved.current_state, moved.state) == ("large", {"amount": 500, "output": output})


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("done", "must return a dict or None, not str"),
        ({"_next_step": "b"}, "has the key '_next_step'"),
        ({"_event": "og", "x": 1}, "takes 'go', not 'og'"),
        ({"_event": ["go"]}, "not ['go']"),
        ({"_event": "go", "x": 1}, "did not pass tests.machines.handlers.is_editor"),
        ({"_event": "go", "_guarded_target": "b"}, "did not pass"),
    ],
)
def test_a_bad_output_fails_the_machine_once(output, cause):
    machine = blank.state("a").action(echo).on("go", "b", guard=is_editor).state("b")
    failed = settled(machine.dispatch({"output": output}))
    assert (failed.status, failed.state, len(journal.entries("echo"))) == ("failed", {"output": output}, 1)
    assert failed.error.startswith("State 'a': ")
    assert cause in failed.error
    queuety.retry_machine(failed.id)
    assert (settled(failed.id).status, len(journal.entries("echo"))) == ("failed", 2)


def test_an_output_that_cannot_be_stored_reaches_no_guard_and_is_not_tried_again():
    failed = settled(blank.state("a").action(unstorable).on("go", "a", guard=explodes).dispatch())
    assert "result['tags']" in failed.error
    assert queuety.job_status(failed.job_id).attempts == 1


def test_an_actions_job_has_its_hints_over_the_machines_defaults():
    machine = blank.on_queue("agents").with_priority(7).max_attempts(9).state("a").on("go", "b").state("b")
    machine = machine.action(plan, concurrency_group=["t:{tenant}", "m:{model}"], concurrency_limit=2)
    machine_id = machine.dispatch({"tenant": "acme"})
    send(machine_id, "go", {"tenant": "other", "model": "big"})
    job = queuety.job_status(status(machine_id).job_id)
    assert (job.queue, job.concurrency_groups, job.cost_units) == ("agents", ("t:acme", "m:big"), 3)
    assert (job.concurrency_limit, Job.objects.get().priority) == (2, 7)
    queuety.set_budget(group="t:acme", cost_units=2)
    assert settled(machine_id).status == "running"
    assert queuety.job_status(job.id).waiting_reason == "over_budget"

    lacking = machine.dispatch()
    send(lacking, "go")
    assert "needs a value for 'tenant'" in status(lacking).error


def test_a_used_key_returns_the_first_machine_and_is_apart_from_workflows_keys():
    queuety.workflow("w").delay(1).idempotency_key("k").dispatch()
    first = async_to_sync(session.idempotency_key("k").adispatch)({"n": 1})
    assert session.idempotency_key("k").dispatch({"n": 2}) == first
    assert session.idempotency_key("K").dispatch() != first
    assert (status(first).state, status(first).idempotency_key) == ({"n": 1}, "k")


def test_a_rollback_undoes_a_dispatch_and_an_event():
    machine_id = session.dispatch()
    with transaction.atomic():
        send(machine_id, "user_message")
        session.initial("planning").idempotency_key("k").dispatch()
        transaction.set_rollback(True)
    assert [model.objects.count() for model in (StateMachine, MachineEvent, MachineKey, Job)] == [1, 1, 0, 0]
    assert status(machine_id).current_state == "awaiting_user"


def test_assertions_and_inspection_see_a_machine():
    assert_not_dispatched(session)
    row = StateMachine.objects.light().get(id=settled(planning(plans=5)).id)
    assert_dispatched(session, times=1, plans=5)
    assert_not_dispatched(session, plans=6)
    (current,) = [state for state in inspection.states(row) if state.is_current]
    assert current.transitions == [("approve", "done", is_editor.name), ("reject", "awaiting_user", None)]
    assert [job.handler for job in inspection.jobs(row)] == [plan.name]
