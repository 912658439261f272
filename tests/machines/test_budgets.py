import random

import pytest

import queuety
from queuety.testing import drain
from tests.machines.handlers import (
    blank,
    echo,
    events,
    planning,
    retried,
    send,
    session,
    settled,
    spender,
    status,
)
from tests.support import journal

pytestmark = pytest.mark.django_db

looping = blank.state("a").action(echo, cost_units=2).on("again", "a")
AGAIN = {"output": {"_event": "again"}}


def test_an_event_past_max_transitions_raises_and_the_machine_goes_on_waiting():
    machine_id = settled(planning(session.max_transitions(2))).id
    before = events(machine_id)
    with pytest.raises(queuety.BudgetExceeded, match="max_transitions is 2"):
        send(machine_id, "reject")
    assert (status(machine_id).status, events(machine_id)) == ("waiting_event", before)
    queuety.set_machine_budget(machine_id, max_transitions=None)
    send(machine_id, "reject")
    assert status(machine_id).budget["transitions"] == 3


def test_an_actions_event_past_max_transitions_fails_it_and_a_retry_repeats_no_paid_work():
    failed = settled(planning(session.max_transitions(1)))
    assert (failed.status, failed.current_state, failed.state) == ("failed", "planning", {"plans": 1})
    assert failed.error.startswith("State 'planning': max_transitions is 1")
    assert retried(failed.id).status == "failed"
    after = retried(failed.id, max_transitions=2)
    assert (after.current_state, after.error, after.finished_at) == ("awaiting_review", None, None)
    assert (after.budget["cost_units"], len(journal.entries("plan"))) == (3, 1)


def test_an_event_whose_action_cannot_be_paid_for_is_kept_and_the_machine_fails(
    django_capture_on_commit_callbacks,
):
    heard = []

    def receiver(**facts):
        heard.append((facts["machine_id"], facts["workflow_id"], facts["budget"]))

    queuety.signals.budget_exceeded.connect(receiver)
    with django_capture_on_commit_callbacks(execute=True):
        machine_id = planning(session.max_cost_units(2))
    queuety.signals.budget_exceeded.disconnect(receiver)
    assert (settled(machine_id).status, journal.entries("plan")) == ("failed", [])
    assert heard == [(machine_id, None, "max_cost_units")]
    assert retried(machine_id, max_cost_units=3).current_state == "awaiting_review"
    assert journal.entries("plan")[0].trigger == "user_message"


def test_an_output_past_max_state_bytes_is_charged_but_not_merged():
    with pytest.raises(queuety.BudgetExceeded, match="max_state_bytes"):
        session.max_state_bytes(9).dispatch({"a": "éé"})
    failed = settled(planning(session.max_state_bytes(10)))
    assert (failed.status, failed.state, failed.budget["cost_units"]) == ("failed", {}, 3)
    after = retried(failed.id, max_state_bytes=11)
    assert (after.state, after.budget["public_state_bytes"]) == ({"plans": 1}, 11)
    assert len(journal.entries("plan")) == 1


@pytest.mark.parametrize("atomic", [False, True])
def test_spend_is_charged_and_past_the_budget_fails_the_machine(atomic):
    machine = blank.max_cost_units(10).state("a").action(spender, atomic=atomic)
    assert settled(machine.dispatch({"units": 9})).budget["cost_units"] == 10
    failed = settled(machine.dispatch({"units": 10}))
    assert (failed.status, failed.budget["cost_units"], len(journal.entries("spender"))) == ("failed", 10, 2)
    assert "max_cost_units is 10" in failed.error
    after = retried(failed.id, max_cost_units=21)
    assert (after.status, after.budget["cost_units"]) == ("waiting_event", 21)


def test_lowering_the_budget_stops_an_action_that_it_no_longer_covers():
    machine_id = planning()
    queuety.set_machine_budget(machine_id, max_cost_units=3)
    assert status(machine_id).status == "running"
    queuety.set_machine_budget(machine_id, max_cost_units=2)
    assert (settled(machine_id).status, journal.entries("plan")) == ("failed", [])


@pytest.mark.parametrize("limits", [{}, {"max_for_each_items": 1}, {"max_cost_units": "5"}])
def test_a_wrong_budget_is_refused(limits):
    with pytest.raises(queuety.InvalidOptions):
        queuety.set_machine_budget(session.dispatch(), **limits)


def test_a_loop_stops_exactly_at_whichever_budget_is_reached_however_often_it_is_raised():
    rng = random.Random(5)
    transitions = cost = 0
    machine_id = looping.max_transitions(0).max_cost_units(0).dispatch(AGAIN)
    for _ in range(15):
        transitions, cost = transitions + rng.randrange(3), cost + rng.randrange(5)
        queuety.set_machine_budget(machine_id, max_transitions=transitions, max_cost_units=cost)
        queuety.retry_machine(machine_id)
        drain()
        actions = min(cost // 2, transitions + 1)
        budget = status(machine_id).budget
        assert len(journal.entries("echo")) == actions
        assert (budget["cost_units"], budget["transitions"]) == (2 * actions, min(actions, transitions))
        assert sum(entry.cost_units for entry in queuety.machine_timeline(machine_id)) == 2 * actions
