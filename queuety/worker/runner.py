"""Running one batch in one slot, in the worker's own thread or in one of its pool."""

import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from django.db import connections, reset_queries

from queuety import db
from queuety.conf import settings
from queuety.jobs.context import Attempt
from queuety.jobs.execute import Executor
from queuety.jobs.outcome import RETURNED, Outcome
from queuety.worker.board import Slot

logger = logging.getLogger("queuety.worker")

# How long a thread keeps its connections in the hope of another job.
LINGER = 0.1


@dataclass
class Batch:
    slot: Slot
    attempts: list[Attempt]
    need: float
    outcomes: list[Outcome] = field(default_factory=list)
    # Of the jobs that ran, in order.
    seconds: list[float] = field(default_factory=list)


def run(batch: Batch, executor: Executor) -> None:
    slot, record = batch.slot, batch.slot.record
    start_by = record.start_by
    default_timeout = settings.MAX_EXECUTION_TIME
    clock = time.monotonic
    for position, attempt in enumerate(batch.attempts):
        # Posted before the clock is read, so the keeper never hands back a job that then starts.
        record.started = position + 1
        began = clock()
        if position and began > start_by:
            record.started = position
            break
        record.deadline = began + (attempt.job.terms.options.get("timeout", default_timeout) or math.inf)
        outcome = executor.run(attempt)
        record.deadline = math.inf
        batch.outcomes.append(outcome)
        batch.seconds.append(clock() - began)
        if (outcome.kind or outcome.text) and not slot.note(position, outcome.kind, outcome[3:]):
            break
        record.finished = position + 1
    batch.outcomes += [
        Outcome(each.job, each.token, RETURNED) for each in batch.attempts[len(batch.seconds) :]
    ]
    executor.last_error = None


def tidy(*, keep: str | None) -> None:
    """What Django does between requests. Queuety's own connection, `keep`, outlives CONN_MAX_AGE."""
    reset_queries()
    for connection in connections.all(initialized_only=True):
        if connection.alias != keep:
            connection.close_if_unusable_or_obsolete()


class SlotThread:
    def __init__(self, done: Callable[[Batch], None]) -> None:
        self.inbox: queue.SimpleQueue[Batch] = queue.SimpleQueue()
        self.done = done
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        try:
            executor = Executor()
            while True:
                batch = self._next()
                run(batch, executor)
                tidy(keep=None if db.connection().errors_occurred else db.alias())
                self.done(batch)
        except BaseException:
            # Its job would otherwise look as if it ran for ever.
            logger.exception("A worker thread failed, so its process ends.")
            os._exit(1)

    def _next(self) -> Batch:
        if any(each.connection is not None for each in connections.all(initialized_only=True)):
            try:
                return self.inbox.get(timeout=LINGER)
            except queue.Empty:
                connections.close_all()
        return self.inbox.get()
