"""What a project can see of its jobs: signals, middleware and the log."""

import logging

import pytest
from django.core.exceptions import MiddlewareNotUsed
from django.db import transaction

import queuety
from queuety import db, signals
from queuety.testing import drain
from tests.testapp.jobs import echo

pytestmark = pytest.mark.django_db

SECRET = "correct-horse"
trail = []


@queuety.handler(max_attempts=2, backoff=[0])
def fail(password=None):
    raise ValueError("no")


@queuety.handler(cost_units=2)
def step(state):
    trail.append("handler")


@pytest.fixture
def heard():
    events = []

    def listen(signal, **details):
        events.append((names[signal], details))

    names = {getattr(signals, name): name for name in signals.__all__}
    for signal in names:
        signal.connect(listen)
    yield events
    for signal in names:
        signal.disconnect(listen)


def test_a_job_announces_each_attempt_and_its_end(heard):
    good, bad = echo.dispatch(), fail.dispatch()
    drain()
    assert [(name, details["job_id"], details.get("attempt")) for name, details in heard] == [
        ("job_started", good, 1),
        ("job_completed", good, None),
        ("job_started", bad, 1),
        ("job_failed", bad, 1),
        ("job_started", bad, 2),
        ("job_failed", bad, 2),
        ("job_buried", bad, None),
    ]
    assert (heard[-1][1]["handler"], heard[-1][1]["error"]) == (fail.name, "ValueError: no")


@pytest.mark.parametrize(
    ("budget", "ends"), [(2, {"workflow_completed"}), (1, {"workflow_failed", "budget_exceeded"})]
)
def test_a_run_announces_its_end_even_if_that_comes_at_dispatch(heard, budget, ends):
    run = queuety.workflow("announced").max_cost_units(budget).then(step).dispatch()
    drain()
    assert sorted(name for name, _ in heard if not name.startswith("job_")) == sorted(ends)
    assert {details["workflow_id"] for _, details in heard} == {run}


@pytest.mark.django_db(transaction=True)
def test_outcomes_are_announced_only_after_their_commit(heard):
    seen = []

    def look(job_id, **details):
        seen.append((db.in_transaction(), queuety.job_status(job_id).status))

    with transaction.atomic():
        queuety.workflow("unaffordable").max_cost_units(1).then(step).dispatch()
        transaction.set_rollback(True)
    assert heard == []
    signals.job_completed.connect(look)
    echo.using(atomic=True).dispatch()
    drain()
    assert seen == [(False, "completed")]


def test_a_receivers_error_harms_no_job_and_no_other_receiver(request):
    def broken(**details):
        raise RuntimeError

    signals.job_started.connect(broken)
    signals.job_completed.connect(broken)
    heard = request.getfixturevalue("heard")
    job = echo.dispatch(5)
    try:
        drain(raise_errors=True)
    finally:  # the logged traceback keeps it alive
        signals.job_started.disconnect(broken)
        signals.job_completed.disconnect(broken)
    assert queuety.job_status(job).result == 5
    assert len(heard) == 2


def outer(call_next):
    def middleware(context):
        assert context is queuety.current()
        trail.append(("outer", context.handler, context.workflow_id))
        try:
            return call_next(context)
        finally:
            trail.append("outer done")

    return middleware


def inner(call_next):
    def middleware(context):
        trail.append("inner")
        try:
            return call_next(context)
        except ValueError:
            raise queuety.Fail("Not worth a retry.") from None

    return middleware


def test_middleware_wraps_each_attempt_in_the_listed_order(settings):
    settings.QUEUETY_MIDDLEWARE = [f"{__name__}.outer", f"{__name__}.inner"]
    trail.clear()
    run = queuety.workflow("wrapped").then(step).dispatch()
    drain()
    assert trail == [("outer", step.name, run), "inner", "handler", "outer done"]
    good, bad = echo.dispatch(5), fail.dispatch()
    assert drain() == 2
    assert (queuety.job_status(good).result, queuety.job_status(bad).error) == (5, "Not worth a retry.")


def unused(call_next):
    raise MiddlewareNotUsed


def forgetful(call_next):
    pass


def asynchronous(call_next):
    async def middleware(context):
        return await call_next(context)

    return middleware


def test_middleware_may_step_aside(settings):
    settings.QUEUETY_MIDDLEWARE = [f"{__name__}.inner", f"{__name__}.unused"]
    trail.clear()
    job = echo.dispatch(5)
    drain()
    assert (queuety.job_status(job).result, trail) == (5, ["inner"])


@pytest.mark.parametrize("name", ["forgetful", "asynchronous"])
def test_middleware_that_cannot_work_is_named_and_costs_no_attempt(settings, name):
    settings.QUEUETY_MIDDLEWARE = [f"{__name__}.outer", f"{__name__}.{name}"]
    job = echo.dispatch()
    with pytest.raises(queuety.QueuetyError, match=f"{name} must return a plain function"):
        drain()
    assert queuety.job_status(job).status == "pending"


def test_log_records_carry_the_ids_and_no_values(caplog):
    caplog.set_level(logging.DEBUG, "queuety")
    job = fail.dispatch(SECRET)
    run = queuety.workflow("logged").then(fail).dispatch({"password": SECRET})
    drain()
    ids = [(getattr(record, "job_id", None), record.workflow_id) for record in caplog.records]
    assert ids.count((job, None)) == 2
    assert sum(workflow_id == run for _, workflow_id in ids) >= 2
    assert not any(SECRET in repr(vars(record)) for record in caplog.records)


@pytest.mark.django_db(transaction=True)
def test_a_pools_most_verbose_log_has_no_values(start_pool):
    jobs = echo.dispatch(SECRET), fail.dispatch(SECRET)
    pool = start_pool("--once", "--verbosity", 3)
    assert pool.wait() == 0
    assert all(f"Job {job} " in pool.log for job in jobs)
    assert SECRET not in pool.log
