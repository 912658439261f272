import json

import pytest
from django.core.management import CommandError

import queuety
from queuety.reports import listing
from queuety.testing import assert_dispatched, drain
from tests.factories import JobFactory
from tests.management.handlers import broken, research
from tests.testapp.jobs import echo


def ids(cli, *filters):
    return [job["id"] for job in cli.json("list", *filters)]


def test_list_is_an_aligned_table_without_its_empty_columns(cli):
    JobFactory(id=7, completed=True, queue="日本")
    JobFactory(id=12, buried=True, queue="exports")
    header, newest, oldest = cli("list").splitlines()
    assert header.split() == ["ID", "HANDLER", "QUEUE", "STATUS", "ATTEMPTS", "COST", "CREATED", "ERROR"]
    assert newest.startswith("12  reports.send  exports  buried     ")
    assert newest.endswith("  ValueError: no such report")
    assert oldest.startswith(" 7  reports.send  日本     completed  ")


def test_list_filters(cli):
    buried = JobFactory(buried=True).id
    grouped = JobFactory(queue="mail", handler="mail.send", group_1="tenant:a").id
    batch = queuety.batch("b").add(echo).dispatch()
    assert ids(cli, "--status", " Buried") == ids(cli, "--search", "NO SUCH") == [buried]
    for flag, name in (("--queue", "mail"), ("--handler", "mail.send"), ("--group", "tenant:a")):
        assert ids(cli, flag, name) == [grouped]
    assert ids(cli, "--batch", batch) == [grouped + 1]
    assert ids(cli, "--workflow", batch) == ids(cli, "--batch", "9" * 19) == []
    assert ids(cli, "--limit", 1) == [grouped + 1]
    assert "There are more" in cli.err.getvalue()


def test_list_finds_a_match_behind_any_number_of_others(cli, monkeypatch):
    monkeypatch.setattr(listing, "WINDOW", 2)
    rare = JobFactory(queue="rare")
    JobFactory.create_batch(5)
    assert ids(cli, "--queue", "rare") == [rare.id]


def test_inspect_shows_arguments_and_each_failed_attempt(cli):
    job_id = broken.using(max_attempts=2, backoff=[0]).dispatch(text="disk full")
    drain(advance=1)
    text = cli("inspect", f"#{job_id}")
    assert '"text": "disk full"' in text
    assert text.index("Attempt 1 failed") < text.index("Attempt 2 failed") < text.rindex("Traceback")
    data = cli.json("inspect", job_id)
    assert (data["status"], data["kwargs"], len(data["failures"])) == ("buried", {"text": "disk full"}, 2)


def test_inspect_a_workflows_step(cli):
    run_id = research.dispatch()
    assert cli.json("inspect", *ids(cli, "--workflow", run_id))["workflow_id"] == run_id


def test_why_gives_the_numbers(cli):
    cli("budget", "--group", "openai", 12)
    JobFactory(running=True, group_1="openai", cost_units=10)
    job_id = echo.using(concurrency_group="openai", cost_units=5).dispatch()
    detail = "Group 'openai' has 10 of 12 cost units in use; this job needs 5."
    assert cli("why", job_id) == f"Job {job_id} waits (group_budget). {detail}\n"
    assert cli.json("why", job_id)["waiting_detail"] == detail
    assert "is not waiting: it is buried" in cli("why", JobFactory(buried=True).id)


def test_dispatch_takes_options(cli):
    words = ("dispatch", echo.name, '{"value": [1]}', "--queue", "mail", "--delay", "15m", "--group", "g")
    first, again = (cli.json(*words, "--idempotency-key", "k")["id"] for _ in range(2))
    job = queuety.job_status(first)
    assert (again, job.queue, job.concurrency_groups) == (first, "mail", ("g",))
    assert job.waiting_detail == "It is due in 15 minutes."
    assert_dispatched(echo, value=[1])


def test_dispatch_to_an_unknown_handler_needs_force(cli):
    with pytest.raises(CommandError, match=f"Did you mean '{echo.name}'"):
        cli("dispatch", "echo")
    assert queuety.stats()["pending"] == 0
    assert queuety.job_status(cli.json("dispatch", "elsewhere", "--force")["id"]).handler == "elsewhere"


def test_retry_every_buried_job_of_a_queue(cli):
    here, elsewhere = (JobFactory(buried=True, queue=queue).id for queue in ("mail", "other"))
    assert cli.json("retry", "--buried", "--queue", "mail") == {"retried": [here], "refused": []}
    assert [queuety.job_status(each).status for each in (here, elsewhere)] == ["pending", "buried"]


def test_one_refusal_fails_the_command_and_stops_no_other_job(cli):
    ended, waiting = JobFactory(completed=True).id, JobFactory().id
    with pytest.raises(CommandError, match="already ended as completed"):
        cli("cancel", ended, waiting, "--json")
    assert json.loads(cli.out.getvalue())["cancelled"] == [waiting]
    assert queuety.job_status(waiting).status == "cancelled"


def test_pause_and_resume(cli):
    echo.dispatch()
    assert cli.json("pause", "default") == {"queue": "default", "paused": True}
    assert "was not paused. Did you mean 'default'?" in cli("resume", "defualt")
    assert drain() == 0
    cli("resume", "default")
    assert drain() == 1
    cli("pause", "defualt")
    assert "Did you mean 'default'?" in cli.err.getvalue()


def test_budget_overrides_the_setting_until_it_is_reset(cli, settings):
    settings.QUEUETY_RESOURCE_QUEUE_COST_BUDGETS = {"mail": 20}
    assert cli("budget", "--queue", "mail", 5) == "Queue 'mail' now has a budget of 5 cost units.\n"
    assert [limit["budget"] for limit in cli.json("budget")] == [5]
    assert cli.json("budget", "--queue", "mail", "--reset")["budget"] == 20
    assert cli("budget").splitlines()[1].split() == ["queue", "mail", "20", "0", "0", "0"]


def test_batches(cli):
    batch = queuety.batch("import").add(echo).add(echo.using(delay=60)).dispatch()
    drain()
    assert cli("batch", "list").splitlines()[1].split()[1:6] == ["import", "running", "2", "1", "1"]
    assert cli.json("batch", "cancel", batch)["cancelled"] == 1
    assert "Status     cancelled" in cli("batch", "status", batch)
    assert cli.json("batch", "list", "--status", "running") == []


@pytest.mark.usefixtures("own_registrations")
def test_schedules(cli):
    queuety.schedule("nightly", research, cron="30 1 * * *", timezone="Europe/Riga")
    cli("schedule", "pause", "nightly")
    assert "paused  30 1 * * * (Europe/Riga)" in cli("schedule", "list")
    assert queuety.workflow_status(cli.json("schedule", "run", "nightly")["id"]).name == "research"
    cli("schedule", "resume", "nightly")
    assert {each["name"]: each["status"] for each in cli.json("schedule", "list")}["nightly"] == "active"
