import dataclasses

import pytest
from django.core.management import CommandError

import queuety
from queuety.testing import drain
from tests.management.handlers import research


@pytest.fixture
def waiting(db):
    run_id = research.dispatch({"brief": 42})
    drain()
    return run_id


def test_status_has_the_version_hash_key_and_budget(cli):
    flow = research.max_cost_units(40)
    run_id = flow.idempotency_key("brief:42").dispatch()
    drain()
    lines = [" ".join(line.split()) for line in cli("workflow", "status", run_id).splitlines()]
    wanted = {"Version v2", f"Definition hash {flow.definition_hash}", "Idempotency key brief:42"}
    assert wanted | {"max_cost_units 5 40", "plan then 1 5"} <= set(lines)
    data = cli.json("workflow", "status", run_id)
    assert list(data) == [field.name for field in dataclasses.fields(queuety.WorkflowStatus)]
    assert data["budget"] == queuety.workflow_status(run_id).budget


def test_a_run_stopped_by_its_budget_is_found_given_more_and_finishes(cli):
    research.dispatch()
    run_id = research.max_cost_units(1).dispatch()
    (found,) = cli.json("workflow", "list", "--status", "failed", "--name", "research")
    assert (found["id"], "max_cost_units" in found["error"]) == (run_id, True)
    assert "is failed" in cli("workflow", "retry", run_id)
    assert "Retried." in cli("workflow", "budget", run_id, "--max-cost-units", 10, "--retry")
    drain()
    cli("workflow", "approve", run_id)
    drain()
    run = cli.json("workflow", "budget", run_id, "--max-cost-units", "none")
    assert (run["status"], "max_cost_units" in run["budget"]) == ("completed", False)


@pytest.mark.parametrize(("verb", "outcome"), [("approve", "approved"), ("reject", "rejected")])
def test_a_decision_is_taken_once(cli, waiting, verb, outcome):
    state = cli.json("workflow", verb, waiting, '{"by": "ada"}')["state"]
    assert state["decision"] == {"outcome": outcome, "data": {"by": "ada"}}
    with pytest.raises(CommandError, match="is not waiting for"):
        cli("workflow", verb, waiting)


def test_signal_and_input(cli):
    run_id = queuety.workflow("w").wait_for_signal("paid", "payment").wait_for_input().dispatch()
    cli("workflow", "signal", run_id, "paid", "0")
    assert cli.json("workflow", "input", run_id, '"yes"')["state"] == {"payment": 0, "input": "yes"}


def test_pause_resume_rewind_fork_and_cancel(cli, waiting):
    assert cli.json("workflow", "pause", waiting)["status"] == "paused"
    assert cli.json("workflow", "resume", waiting)["status"] == "waiting_for_signal"
    cli("workflow", "approve", waiting)
    assert "decision" not in cli.json("workflow", "rewind", waiting, "plan")["state"]
    fork = cli.json("workflow", "fork", waiting)["id"]
    cli("workflow", "cancel", waiting)
    rows = [line.split()[:3] for line in cli("workflow", "list").splitlines()[1:]]
    assert rows == [[str(fork), "research", "waiting_for_signal"], [str(waiting), "research", "cancelled"]]


def test_timeline(cli, waiting):
    events = [event.event for event in queuety.workflow_timeline(waiting)]
    assert [line.split()[2] for line in cli("workflow", "timeline", waiting).splitlines()[1:]] == events
    assert sum(event["cost_units"] for event in cli.json("workflow", "timeline", waiting)) == 5


def test_artifacts(cli, waiting, tmp_path):
    assert [each["key"] for each in cli.json("workflow", "artifacts", waiting)] == ["image", "notes"]
    assert cli("workflow", "artifacts", waiting, "notes") == "one\ntwo\n"
    assert cli.json("workflow", "artifacts", waiting, "image") == {"base64": "AP8="}
    cli("workflow", "artifacts", waiting, "image", "--output", tmp_path / "image")
    assert (tmp_path / "image").read_bytes() == b"\x00\xff"
    with pytest.raises(CommandError, match="cannot be written"):
        cli("workflow", "artifacts", waiting, "image", "--output", tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_an_export_replays_however_the_shell_saved_it(cli, waiting, tmp_path, encoding):
    (tmp_path / "run.json").write_text(cli("workflow", "export", waiting), encoding, newline="\r\n")
    copy = cli.json("workflow", "replay", tmp_path / "run.json")
    assert copy["id"] != waiting
    assert (copy["status"], copy["state"]) == ("waiting_for_signal", {"brief": 42, "planned": True})
