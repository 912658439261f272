import os
import subprocess
import sys

import pytest

from tests.support.pools import ROOT

PROJECT = "tests.integration.unusual"

DECLARATIONS = """
import sys

from django.apps import apps
from django.conf import settings
from django.dispatch import Signal

import queuety
import queuety.testing


@queuety.handler(concurrency_group="tenant:{tenant}", rate_limit=(1, 1))
def work(state, tenant="a"):
    return queuety.current().job_id or "inline"


flow = queuety.workflow("w").max_cost_units(5).then(work).delay(1).wait_for_approval().idempotency_key("k")
flow.wait_for_signal("go", match={"a": 1}).repeat_until("work", "done")
queuety.batch("b").add(work.using(delay=1), [{"state": 1}])
queuety.schedule("s", flow, cron="@daily")
queuety.dispatch_on(Signal(), flow)
assert work({}) == "inline" and len(flow.definition_hash) == 64
assert not settings.configured and not apps.ready and "queuety.models" not in sys.modules
"""


def python(*arguments):
    env = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    run = subprocess.run(
        [sys.executable, "-W", "error", *arguments], cwd=ROOT, env=env, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stderr


@pytest.mark.processes
@pytest.mark.parametrize(
    ("module", "labels"),
    [("settings", ["scenarios"]), ("admin_settings", ["scenarios.Drained", "admin_scenarios"])],
    ids=["without the admin", "with a custom user"],
)
def test_a_project_with_naive_times_small_ids_and_a_routed_alias(module, labels):
    labels = [f"{PROJECT}.{label}" for label in labels]
    report = python("-m", "django", "test", "--noinput", f"--settings={PROJECT}.{module}", *labels)
    assert "Ran 6 tests" in report


def test_importing_decorating_and_building_need_no_settings_and_no_apps():
    assert python("-c", DECLARATIONS) == ""
