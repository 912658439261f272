"""An operator in headless Chromium, beside a real pool."""

import pytest

import queuety
from queuety.testing import drain
from tests.admin import handlers, scene
from tests.admin.scene import url
from tests.support.pools import launcher
from tests.support.waiting import until
from tests.testapp import jobs

pytestmark = pytest.mark.once


def click(page, role, name):
    page.locator("#queuety").get_by_role(role, name=name).first.click()


def wait_for_status(page, words):
    page.locator("#queuety h1").get_by_text(words).wait_for()


def test_find_a_run_that_its_budget_stopped_raise_it_and_see_it_finish(page, start_pool):
    run = handlers.research().max_cost_units(30).dispatch()
    drain()
    page.goto(url("overview"))
    click(page, "link", "1 Runs over budget")
    click(page, "link", f"research_run #{run}")
    click(page, "link", "Raise the budget and carry on")
    page.get_by_label("Cost (max_cost_units)").fill("50")
    click(page, "button", "Change budget")
    wait_for_status(page, "Running")
    # Only now, so that the page has to refresh itself to show the end.
    start_pool(launcher=launcher("import tests.admin.handlers"))
    wait_for_status(page, "Completed")
    assert "33 / 50" in page.locator(".q-budgets").inner_text()
    assert queuety.workflow_status(run).state["brief"]


def test_approve_a_waiting_run(page):
    run = queuety.workflow("review").wait_for_approval().dispatch({"draft": "<img src=x onerror=alert(1)>"})
    drain()
    page.goto(url("overview"))
    click(page, "link", "1 Runs waiting")
    click(page, "link", f"review #{run}")
    click(page, "link", "Approve")
    assert "<img src=x onerror=alert(1)>" in page.locator("pre").inner_text()
    page.get_by_label("Data").fill('{"by": "Ada"}')
    click(page, "button", "Approve")
    wait_for_status(page, "Completed")
    assert queuety.workflow_status(run).state["approval"] == {"by": "Ada"}


def test_find_why_a_job_waits_and_let_it_start(page, start_pool):
    queuety.set_budget(group="openai", cost_units=12)
    jobs.latched.using(concurrency_group="openai", cost_units=10).dispatch()
    start_pool("--workers", 2)
    until(lambda: queuety.stats()["processing"])
    waiting = jobs.echo.using(concurrency_group="openai", cost_units=5).dispatch()
    page.goto(url("overview"))
    click(page, "link", "Group budget full")
    assert "Group 'openai' has 10 of 12 cost units in use; this job needs 5." in page.inner_text("#q-why")
    click(page, "link", "Group openai")
    click(page, "link", "Change budget")
    page.get_by_label("Budget, in cost units").fill("15")
    click(page, "button", "Change budget")
    until(lambda: queuety.job_status(waiting).status == "completed")


def test_a_refresh_keeps_what_is_open_and_a_failed_one_says_so(page, admin_user):
    run = handlers.research().dispatch()
    page.clock.install()
    page.goto(url("workflow", run))
    page.get_by_text("Raw budget payload").click()
    queuety.pause_workflow(run)
    page.clock.fast_forward(3000)
    wait_for_status(page, "Paused")
    assert page.locator("details pre").is_visible()
    admin_user.delete()
    page.clock.fast_forward(3000)
    page.get_by_text("could not be refreshed").wait_for()
    assert page.get_by_role("button", name="Resume").is_visible()


def test_no_page_is_wider_than_a_phone(page, own_registrations):
    it = scene.build("w" * 150, "w" * 500)
    page.set_viewport_size({"width": 360, "height": 700})
    pages = scene.pages(it)
    for label in ("overview", "job", "workflow", "job-buried", "workflow-deciding", "statemachine-machine"):
        page.goto(pages[label][1])
        assert page.evaluate("document.documentElement.scrollWidth") == 360, label
