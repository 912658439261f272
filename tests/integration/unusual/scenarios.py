"""Run by Django's own test runner, under the settings beside this module."""

import subprocess
import sys
from datetime import datetime, timedelta

from django.core.management import call_command
from django.db import connections
from django.test import TestCase, TransactionTestCase

import queuety
from queuety.models import Job
from queuety.testing import assert_dispatched, drain
from tests.support.pools import environment
from tests.testapp.jobs import echo

HOUR = timedelta(hours=1)


@queuety.handler(concurrency_group="model", concurrency_limit=1, rate_limit=(100, 1))
def branch(state, item, index):
    queuety.current().progress(1)
    queuety.current().spend(1)
    queuety.current().put_artifact(f"note {index}", item)
    return {"double": item * 2}


@queuety.handler(max_attempts=1, on_failure=echo, atomic=True)
def fail():
    raise ValueError


child = queuety.workflow("child").for_each("items", branch, "doubles")
flow = queuety.workflow("parent").max_cost_units(20).run_workflow(child)


def start_a_bit_of_everything():
    queuety.set_budget(group="model", cost_units=3)
    return (
        echo.using(unique=True, after=echo.dispatch()).dispatch(5),
        fail.using(idempotency_key="once").dispatch(),
        flow.idempotency_key("once").dispatch({"items": [1, 2]}),
        queuety.batch("all").add(echo, [{"value": 1}]).then(echo).dispatch(),
    )


def check(job, failed, run, batch):
    assert queuety.job_status(job).result == 5
    assert queuety.job_status(failed).status == "buried"
    assert queuety.workflow_status(run).state["doubles"] == [{"double": 2}, {"double": 4}]
    assert queuety.batch_results(batch) == [1]
    for moment in (queuety.job_status(job).finished_at, queuety.workflow_timeline(run)[-1].created_at):
        assert abs(moment - datetime.now()) < HOUR / 6


class Drained(TestCase):
    databases = {"default", "jobs"}

    def test_everything_runs(self):
        ids = start_a_bit_of_everything()
        drain()
        check(*ids)
        assert_dispatched(flow, items=[1, 2])
        queuety.retry_job(ids[1])
        queuety.cancel_job(ids[1])
        assert queuety.stats()["cancelled"] == 1
        assert [limit.name for limit in queuety.capacity()] == ["model"]

    def test_a_naive_time_is_local(self):
        echo.using(run_at=datetime.now() - HOUR).dispatch()
        later = echo.using(run_at=datetime.now() + HOUR).dispatch()
        assert drain(advance=HOUR * 0.8) == 1
        assert queuety.job_status(later).waiting_reason == "delay"
        assert drain(advance=HOUR * 0.3) == 1

    def test_a_schedule_follows_the_local_clock(self):
        soon = datetime.now() + 2 * HOUR
        queuety.schedule("daily", echo, cron=f"{soon.minute} {soon.hour} * * *")
        self.addCleanup(queuety.schedules.declarations.declared.clear)
        assert (drain(advance=HOUR * 0.5), drain(advance=HOUR * 3)) == (0, 1)

    def test_the_public_models_are_read_from_the_right_place(self):
        job = Job.objects.with_status("pending").get(id=echo.dispatch(), created_at__gt=datetime.now() - HOUR)
        drain()
        job.refresh_from_db()
        assert job.status == "completed"
        assert not Job.objects.filter(finished_at__gt=datetime.now() + HOUR).exists()


class Worked(TransactionTestCase):
    databases = "__all__"

    def test_a_pool_runs_everything(self):
        ids = start_a_bit_of_everything()
        subprocess.run(
            [sys.executable, "-m", "django", "queuety_work", "--once"],
            env=environment(
                {
                    "DJANGO_SETTINGS_MODULE": "tests.integration.unusual.settings",
                    "QUEUETYTEST_DATABASE_NAME": str(connections["jobs"].settings_dict["NAME"]),
                }
            ),
            check=True,
            timeout=60,
        )
        check(*ids)

    def test_there_is_no_stray_migration_and_no_warning(self):
        call_command("makemigrations", "queuety", check=True, dry_run=True, verbosity=0)
        call_command("check", fail_level="WARNING", databases=["jobs"])
