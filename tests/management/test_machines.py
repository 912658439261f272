import pytest
from django.core.management import CommandError

import queuety
from queuety.testing import drain
from tests.machines.handlers import blank, planning, session, status
from tests.management.handlers import NASTY


def test_a_machine_is_found_and_driven_to_its_end(cli):
    machine_id = session.version("v1").idempotency_key("thread:42").dispatch()
    assert [each["id"] for each in cli.json("machine", "list", "--status", "waiting_event")] == [machine_id]
    assert "is running in state 'planning'" in cli("machine", "event", machine_id, "user_message")
    assert cli.json("status")["runs"]["machine"]["running"]["count"] == 1
    drain()
    text = cli("machine", "status", machine_id)
    assert all(
        fact in text for fact in ("approve, reject", "v1", "thread:42", status(machine_id).definition_hash)
    )
    assert cli.json("machine", "status", machine_id).keys() == vars(status(machine_id)).keys()
    with pytest.raises(CommandError, match=r"did not pass .*is_editor"):
        cli("machine", "event", machine_id, "approve")
    assert cli.json("machine", "event", machine_id, "approve", '{"role": "editor"}')["status"] == "completed"
    assert "awaiting_review -> done" in cli("machine", "timeline", machine_id)
    assert cli.json("machine", "timeline", machine_id)[-2]["payload"] == {"role": "editor"}


def test_a_guards_error_is_one_line(cli):
    machine_id = session.initial("awaiting_review").dispatch()
    with pytest.raises(CommandError, match="AttributeError: 'list' object has no attribute 'get'"):
        cli("machine", "event", machine_id, "approve", "[]")


def test_a_failed_machine_is_retried_given_a_budget_and_cancelled(cli):
    machine_id = planning(session.max_cost_units(2))
    assert "Retried. Machine" in (text := cli("machine", "retry", machine_id))
    assert "max_cost_units is 2" in text
    changed = cli.json("machine", "budget", machine_id, "--max-cost-units", "3", "--retry")
    assert (changed["status"], changed["budget"]["max_cost_units"]) == ("running", 3)
    assert cli.json("machine", "cancel", machine_id)["status"] == "cancelled"


def test_names_and_state_cannot_steer_the_terminal(cli):
    machine = queuety.machine(NASTY).version(NASTY).state(NASTY).on(NASTY, NASTY)
    machine_id = machine.dispatch({NASTY: NASTY})
    for words in (["event", machine_id, NASTY], ["status", machine_id], ["timeline", machine_id], ["list"]):
        text = cli("machine", *words)
        assert "title" in text
        assert text.replace("\n", "").isprintable()


def test_purge_removes_the_keys_of_ended_machines(cli):
    ended = blank.state("a", terminal="completed").idempotency_key("ended")
    waiting = blank.state("a").idempotency_key("waiting")
    first = ended.dispatch(), waiting.dispatch()
    assert cli.json("purge", "--keys", "--older-than", "0")["removed"]["machine_keys"] == 1
    assert (ended.dispatch() == first[0], waiting.dispatch() == first[1]) == (False, True)
