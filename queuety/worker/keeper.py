"""The keeper: the process that does the supervisor's database work.

The supervisor itself never connects. So a database that hangs cannot delay a timeout or a shutdown, no
connection is ever forked, and signal receivers run outside it.
"""

import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from django.db import reset_queries

from queuety import db
from queuety.admission.sweep import Sweep
from queuety.conf import settings
from queuety.jobs import due, duties, rescue
from queuety.jobs.claim import Claimer, new_id
from queuety.jobs.desk import Desk
from queuety.worker import stand_in, telemetry
from queuety.worker.board import Board
from queuety.worker.cleanup import Cleanup
from queuety.worker.config import PoolConfig
from queuety.worker.judge import PoolJudge
from queuety.worker.lease import Lease

logger = logging.getLogger("queuety.worker")

TICK = 0.02
SWEEP_EVERY = 2.0
AUDIT_EVERY = 10.0
# For this long after a claim was left in doubt, the audit runs every second.
DOUBT_LASTS = 5.0


@dataclass
class Chore:
    """`run` returns how much it did. While that is something, it runs again at the next tick."""

    run: Callable[[], int]
    every: float
    due_at: float = 0.0


class Keeper:
    def __init__(self, config: PoolConfig, board: Board, supervisor_pid: int) -> None:
        self.config = config
        self.board = board
        self.lease = Lease(config, board, supervisor_pid)
        self.judge = PoolJudge(config, board)
        self.claimer = Claimer(config.queues)
        self.sweep = Sweep()
        self.revision: int | None = None
        self.hurry_sweep = True
        self.audited_at = time.monotonic()
        self.ending = threading.Event()
        poll = min(settings.WORKER_SLEEP, 1.0)
        self.promoting = Chore(self._promote, poll)
        self.sweeping = Chore(self._sweep, SWEEP_EVERY)
        self.urgent = [Chore(lambda: stand_in.settle_dead(board), 0), Chore(stand_in.Splitter(board), 0)]
        self.chores = [
            Chore(self._audit, 1.0),
            Chore(self._rescue, min(5.0, self.lease.timeout / 4)),
            self.promoting,
            *(_firing(timer, poll) for timer in duties.timers),
            self.sweeping,
            *[Chore(self._measure_demand, settings.WORKER_POOL_SCALE_INTERVAL)] * config.is_adaptive,
            Chore(Cleanup(), 0),
        ]

    def run(self) -> None:
        heartbeat = threading.Thread(target=self._keep_lease, daemon=True)
        heartbeat.start()
        pool = self.board.pool
        while not pool.finished:
            pool.chore_at = time.monotonic()
            if pool.leased_id == pool.id:
                self._round()
            time.sleep(TICK if self.board.busy_slots() or self.config.once else 4 * TICK)
        # Or a first heartbeat could register the pool after it has gone.
        self.ending.set()
        heartbeat.join()
        if pool.leased_id:
            db.persist(lambda: stand_in.settle_dead(self.board) + stand_in.hand_back_unknown(self.board))
            db.persist(self.lease.give_up)

    def _keep_lease(self) -> None:
        try:
            while not self.ending.is_set():
                db.persist(self.lease.keep)
                reset_queries()
                self.ending.wait(TICK if not self.lease.beat_at else min(self.lease.interval / 2, 0.1))
            db.disconnect()
        except BaseException:
            logger.exception("The heartbeat failed.")
            os._exit(1)

    def _round(self) -> None:
        pool = self.board.pool
        began = time.monotonic()
        # With --once, the pool ends only after a round in which every chore found nothing.
        whole = self.config.once and pool.quiet_at <= pool.settled_at and not self.board.busy_slots()
        if whole and self.sweep.came_round:
            self.hurry_sweep = True
        done = sum(self._do(chore, force=False) for chore in self.urgent)
        for chore in () if pool.stopping else self.chores:
            done += self._do(chore, force=whole)
        if done:
            pool.active_at = time.monotonic()
        elif whole and self.sweep.came_round:
            pool.quiet_at = began
        reset_queries()

    def _do(self, chore: Chore, *, force: bool) -> int:
        if not force and time.monotonic() < chore.due_at:
            return 0
        chore.due_at = time.monotonic() + chore.every
        try:
            done = db.persist(lambda: self._try(chore))
        except Exception:
            logger.exception("A maintenance task failed, and will be tried again.")
            chore.due_at = time.monotonic() + max(chore.every, 1.0)
            return 0
        if done:
            chore.due_at = 0
        return done

    def _try(self, chore: Chore) -> int:
        self.board.pool.chore_at = time.monotonic()
        return chore.run()

    def _promote(self) -> int:
        glance = due.glance(self.config.queues)
        _not_later_than(self.promoting, glance.due_in)
        if glance.revision != self.revision:
            self.revision, self.sweep, self.hurry_sweep, self.sweeping.due_at = (
                glance.revision,
                Sweep(),
                True,
                0,
            )
        return due.promote() if glance.is_due else 0

    def _sweep(self) -> int:
        opened = self.sweep.step()
        self.hurry_sweep &= not self.sweep.came_round
        if self.hurry_sweep:
            self.sweeping.due_at = 0
        return opened

    def _audit(self) -> int:
        now = time.monotonic()
        if now - self.audited_at < AUDIT_EVERY and now - self.board.pool.doubt_at > DOUBT_LASTS:
            return 0
        self.audited_at = now
        return stand_in.hand_back_unknown(self.board)

    def _rescue(self) -> int:
        awaited = False
        for pool_id, timeout in rescue.silent_pools():
            # After an outage every pool looks silent, so each gets a full timeout to speak up.
            if pool_id == self.board.pool.id:
                continue
            if self.lease.contact_for() >= max(timeout, self.lease.timeout):
                rescue.end_lease(pool_id)
            elif self.config.once and rescue.claimed(pool_id, limit=1):
                awaited = True
        if awaited:
            # A project that only ever runs --once would otherwise never rescue anything.
            time.sleep(self.lease.interval)
        return rescue.orphans() + awaited

    def _measure_demand(self) -> int:
        """Counts the jobs that more workers could start, by claiming in all but the last step."""
        pool = self.board.pool
        busy = self.board.busy_slots()
        room = self.config.max_workers * self.config.threads - busy
        self.judge.begin()
        batches, again = [], False
        if room > 0 and due.glance(self.config.queues, self.judge.refused_until).has_work:
            turn = self.claimer.turn([], Desk(self.judge, room), new_id(), count_only=True)
            batches, again = turn.batches, turn.again
            if turn.moved:
                pool.moved_at = time.monotonic()
            telemetry.save_deferrals(turn.deferrals)
        if again and not batches:
            return 1
        if batches:
            # A worker may have looked, in vain, while these rows were locked.
            pool.active_at = time.monotonic()
        # A job that was counted and has since started is one job, not two.
        pool.wanted_slots = min(busy, self.board.busy_slots()) + len(batches)
        pool.waiting_need = max((self.judge.need(batch[0].terms) for batch in batches), default=0)
        pool.demand_at = time.monotonic()
        return 0


def _firing(timer: duties.Timer, every: float) -> Chore:
    def fire() -> int:
        due_in = timer.due_in()
        _not_later_than(chore, due_in)
        return timer.fire() if due_in is not None and due_in <= 0 else 0

    chore = Chore(fire, every)
    return chore


def _not_later_than(chore: Chore, seconds: float | None) -> None:
    if seconds is not None and seconds > 0:
        chore.due_at = min(chore.due_at, time.monotonic() + seconds)
