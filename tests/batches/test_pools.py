"""Batches whose jobs end in several processes at once, while a caller cancels and retries."""

import contextlib
import random
from collections import Counter

import queuety
from queuety import states
from queuety.models import Batch, Job
from tests.support import journal
from tests.support.waiting import until


@queuety.handler(max_attempts=1)
def member(fails):
    if fails:
        raise queuety.Fail("bad row")


@queuety.handler
def then(batch_id):
    journal.note("then", batch=batch_id)


@queuety.handler
def catch(batch_id):
    journal.note("catch", batch=batch_id)


@queuety.handler
def always(batch_id):
    journal.note("always", batch=batch_id)


def test_counts_stay_true_and_each_callback_fires_once(start_pool):
    chance = random.Random(1)
    pools = [start_pool("--threads", 3) for _ in range(2)]
    for pool in pools:
        pool.started()
    untouched = {}
    for number in range(30):
        rows = [{"fails": number % 2 and chance.random() < 0.3} for _ in range(8)]
        target = member.using(concurrency_group="g", concurrency_limit=4) if number % 5 == 0 else member
        batch_id = queuety.batch("b").add(target, rows).then(then).catch(catch).always(always).dispatch()
        if number % 3:
            untouched[batch_id] = "catch" if any(row["fails"] for row in rows) else "then"
            continue
        job_ids = list(Job.objects.filter(owner_id=batch_id).values_list("id", flat=True))
        actions = [(action, each) for each in job_ids for action in (queuety.cancel_job, queuety.retry_job)]
        for action, subject in chance.sample([*actions, (queuety.cancel_batch, batch_id)], 10):
            with contextlib.suppress(queuety.InvalidTransition):
                action(subject)
    until(lambda: not Job.objects.filter(finished_at=None).exists(), timeout=90)

    for batch in Batch.objects.all():
        ends = Counter(Job.objects.filter(owner_id=batch.id).values_list("state", flat=True))
        counted = batch.completed, batch.failed, batch.cancelled
        assert counted == (ends[states.COMPLETED], ends[states.BURIED], ends[states.CANCELLED])
        fired = Counter(entry.event for entry in journal.entries(batch=batch.id))
        assert (fired["always"], max(fired.values()), batch.finished_at is None) == (1, 1, False)
        if batch.id in untouched:
            assert set(fired) == {untouched[batch.id], "always"}
