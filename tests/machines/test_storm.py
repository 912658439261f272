"""Operators and senders at random against real workers, and callers whose snapshot is out of date."""

import contextlib
import functools
import random

import pytest
from django.db import connection, transaction

import queuety
from queuety.models import Job
from queuety.testing import drain
from tests.machines.handlers import blank, planning, send, session, status
from tests.support import journal
from tests.support.hands import elsewhere
from tests.support.waiting import until
from tests.workflows.test_processes import together


@queuety.handler
def is_current(state, event, payload):
    return payload["count"] == state["count"]


@queuety.handler(cost_units=2, max_attempts=1, concurrency_group="model", concurrency_limit=3)
def work(state, event, payload):
    job, luck = queuety.current(), random.random()
    with journal.span(machine=job.machine_id, seen=state["count"], sent=payload["count"]):
        job.spend(1)
    if luck < 0.1:
        raise ValueError("The model is down.")
    count = {"count": state["count"] + 1}
    return count | ({"_event": "again", "_event_payload": count} if luck < 0.5 else {})


def looping(**options):
    machine = blank.state("idle").on("again", "busy", guard=is_current)
    return machine.state("busy").action(work, **options).on("again", "busy", guard=is_current)


def meddle(ids, seed):
    dice = random.Random(seed)
    for _ in range(60):
        now = status(dice.choice(ids))
        if now.status == "waiting_event":
            moves = [functools.partial(send, now.id, "again", now.state)]
        else:
            limit = dice.choice([None, None, now.budget["cost_units"] + dice.randrange(4)])
            moves = [
                functools.partial(queuety.retry_machine, now.id),
                functools.partial(queuety.retry_job, now.job_id),
                functools.partial(queuety.cancel_job, now.job_id),
                functools.partial(queuety.set_machine_budget, now.id, max_cost_units=limit),
                functools.partial(send, now.id, "again", now.state),
            ]
        with contextlib.suppress(queuety.InvalidTransition, queuety.NotFound):
            dice.choice(moves)()


def comes_to_rest(machine_id):
    if (now := status(machine_id)).status == "failed":
        queuety.set_machine_budget(machine_id, max_cost_units=None)
        queuety.retry_machine(machine_id)
    return now.status == "waiting_event"


def test_whatever_races_each_output_is_applied_and_charged_once(start_pool):
    ids = [looping(atomic=atomic).dispatch({"count": 0}) for atomic in (False, False, True)]
    pool = start_pool("--workers", 2, "--threads", 2).started()
    together(*(functools.partial(meddle, ids, seed) for seed in range(3)))
    for machine_id in ids:
        until(functools.partial(comes_to_rest, machine_id))
        now, timeline = status(machine_id), queuety.machine_timeline(machine_id)
        completed = [entry.job_id for entry in timeline if entry.event == "action_completed"]
        attempts = journal.entries("start", machine=machine_id)
        assert now.state["count"] == now.budget["transitions"] == len(set(completed)) == len(completed)
        assert now.budget["cost_units"] == 2 * len(completed) + len(attempts)
        assert now.budget["cost_units"] == sum(entry.cost_units for entry in timeline)
        assert all(attempt.seen == attempt.sent for attempt in attempts)
        assert journal.peak(machine=machine_id) <= 1
    assert queuety.stats()["completed"] == Job.objects.count() > 0
    assert "could not be" not in pool.log


@pytest.mark.vendor("mysql")
@pytest.mark.parametrize("fails", [False, True])
def test_a_retry_from_an_old_snapshot_neither_doubles_an_action_nor_waits_for_an_ended_one(
    transactional_db, fails
):
    machine_id = planning(broken=True) if fails else session.dispatch()
    connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    with transaction.atomic():
        Job.objects.count()
        elsewhere(drain if fails else lambda: send(machine_id, "user_message"))
        with contextlib.nullcontext() if fails else pytest.raises(queuety.InvalidTransition):
            queuety.retry_machine(machine_id)
    assert queuety.stats()["pending"] == 1
