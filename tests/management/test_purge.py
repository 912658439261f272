import pytest
from django.core.management import CommandError

import queuety
from queuety.jobs import retention
from queuety.management import purge
from queuety.models import Job, Workflow
from queuety.testing import drain
from tests.factories import JobFactory, ago
from tests.management.handlers import research
from tests.testapp.jobs import echo

DAY = 86400


def left():
    return set(Job.objects.values_list("id", flat=True))


def test_by_default_it_removes_what_retention_would(cli):
    JobFactory(completed=True, finished_at=ago(8 * DAY))
    kept = JobFactory(completed=True), JobFactory(buried=True, finished_at=ago(8 * DAY)), JobFactory()
    assert cli.json("purge")["removed"]["jobs"] == 1
    assert left() == {job.id for job in kept}


def test_buried_jobs_and_failed_runs_go_only_when_named(cli):
    recent = JobFactory(buried=True)
    JobFactory(buried=True, finished_at=ago(2 * DAY))
    Workflow.objects.filter(id=research.max_cost_units(1).dispatch()).update(finished_at=ago(2 * DAY))
    removed = cli.json("purge", "--status", "buried, failed", "--older-than", "1d")["removed"]
    assert (removed["jobs"], removed["workflows"], left()) == (1, 1, {recent.id})


def test_keys_go_only_with_keys_and_not_while_their_work_goes_on(cli):
    def dispatch():
        return echo.using(idempotency_key="k").dispatch(), research.idempotency_key("k").dispatch()

    job_id, run_id = dispatch()
    drain()
    cli("purge", "--older-than", "0")
    assert dispatch() == (job_id, run_id)
    removed = cli.json("purge", "--keys", "--older-than", "0")["removed"]
    assert (removed["job_keys"], removed["workflow_keys"]) == (1, 0)
    new_job_id, same_run_id = dispatch()
    assert (queuety.job_status(new_job_id).status, same_run_id) == ("pending", run_id)


def test_a_long_purge_reports_progress_on_standard_error(cli, monkeypatch):
    monkeypatch.setattr(purge, "REPORT", 0)
    Job.objects.bulk_create(JobFactory.build_batch(retention.BATCH + 1, completed=True, finished_at=ago(60)))
    assert cli("purge", "--kind", "jobs", "--older-than", "1s") == "Removed: jobs 501.\n"
    assert cli.err.getvalue().startswith("Removed so far: jobs 500\n")


def test_keeping_for_ever_is_not_taken_for_an_age_of_zero(cli, settings):
    settings.QUEUETY_RETENTION_DAYS = 0
    job = JobFactory(completed=True, finished_at=ago(DAY))
    with pytest.raises(CommandError, match="--older-than"):
        cli("purge")
    assert left() == {job.id}
