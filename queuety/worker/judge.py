"""Admission by profile: whether a job fits the time that is left, the machine, and this process."""

import logging
import math
import time
from dataclasses import dataclass

from queuety.admission import fit, profiles, system_memory
from queuety.admission.terms import Candidate, Refusal, Terms
from queuety.conf import MB, settings
from queuety.jobs.desk import Judge
from queuety.text import printable
from queuety.worker.board import Board, Seat
from queuety.worker.config import PoolConfig
from queuety.worker.meter import Meter

logger = logging.getLogger("queuety.worker")

# A handler is batched once this many of its jobs have taken under QUICK seconds each.
QUICK = 0.002
QUICK_SAMPLES = 3
LOOK_AGAIN = 0.25
DRAIN_AFTER = 2.0
DRAIN_LAPSES = 1.5
# MB. A smaller need is weighed against a recent reading, and is not promised to the job under a lock.
SLIGHT = 2
WORTH_FREEING = 32


@dataclass
class Estimate:
    samples: int
    seconds: float
    need: float
    # The need that was last measured, once all samples have left the window.
    expired_need: float
    expires_at: float


def memory_of(board: Board, available: int | None) -> fit.SystemMemory | None:
    if available is None:
        return None
    seats = [seat.record for seat in board.living()]
    return fit.SystemMemory(
        available / MB,
        settings.RESOURCE_SYSTEM_MEMORY_HEADROOM_MB,
        promised=sum(max(0, seat.expected_size - seat.size) for seat in seats),
        taken=sum(max(0, seat.size - seat.fresh_size) for seat in seats if seat.fresh_size),
    )


class PoolJudge(Judge):
    """What holds for any process of the pool. The keeper counts startable jobs with it."""

    def __init__(self, config: PoolConfig, board: Board) -> None:
        super().__init__()
        self.config = config
        self.board = board
        self.checks = settings.RESOURCE_ADMISSION
        self.aware = self.checks and settings.RESOURCE_SYSTEM_MEMORY_AWARENESS
        self.estimates: dict[str, Estimate] = {}
        self._reading: tuple[float, int | None] = (0.0, None)

    def learn(self, terms: Terms) -> None:
        super().learn(terms)
        if terms.demand in self.handlers and self._estimate(terms) is None:
            profile = profiles.handler_profile(terms.handler)
            # Another worker may be about to report a new handler's first sample.
            lasts = settings.RESOURCE_PROFILE_TTL if profile.sample_count else LOOK_AGAIN
            self.estimates[terms.handler] = Estimate(
                profile.sample_count,
                profile.avg_duration_ms / 1000,
                profile.memory_need_mb,
                0 if profile.sample_count else profiles.last_need_mb(terms.handler),
                time.monotonic() + max(min(lasts, profiles.window_seconds() / 4), LOOK_AGAIN),
            )

    def _estimate(self, terms: Terms) -> Estimate | None:
        estimate = self.estimates.get(terms.handler)
        return estimate if estimate and estimate.expires_at > time.monotonic() else None

    def need(self, terms: Terms) -> float:
        estimate = self.estimates.get(terms.handler)
        return max(terms.memory_mb, estimate.need if estimate else 0)

    def weigh(self, terms: Terms) -> Refusal | bool:
        verdict = super().weigh(terms)
        if verdict is not True or not self.checks:
            return verdict
        estimate = self._estimate(terms)
        if estimate is None:
            self.unseen.append(terms)
            return False
        if refusal := self._time_refusal(estimate):
            self.refused_until[terms.demand] = estimate.expires_at
            return refusal
        verdict = self._weigh_memory(terms, estimate)
        if isinstance(verdict, Refusal):
            self.refused_until[terms.demand] = time.monotonic() + LOOK_AGAIN
        return verdict

    def _time_refusal(self, estimate: Estimate) -> Refusal | None:
        config = self.config
        if not estimate.samples or (config.lenient and not self.board.pool.has_claimed):
            return None
        headroom = settings.RESOURCE_TIME_HEADROOM_MS / 1000
        return fit.time_refusal(config.elapsed, estimate.seconds, headroom, config.envelope)

    def _weigh_memory(self, terms: Terms, estimate: Estimate) -> Refusal | bool:
        memory = self._memory(fresh=False)
        return (memory and memory.refusal(self.need(terms))) or True

    def _memory(self, *, fresh: bool) -> fit.SystemMemory | None:
        if not self.aware:
            return None
        if fresh or time.monotonic() - self._reading[0] > LOOK_AGAIN:
            self._reading = time.monotonic(), system_memory.available()
        return memory_of(self.board, self._reading[1])


class WorkerJudge(PoolJudge):
    """Adds this process's own memory, promises memory to the jobs it admits, and knows what is quick."""

    def __init__(self, config: PoolConfig, board: Board, seat: Seat, meter: Meter) -> None:
        super().__init__(config, board)
        self.seat = seat.record
        self.meter = meter
        self.is_fresh = True
        self.wants_replacing = False
        # The needs of the batches in hand, and of those admitted in this claim.
        self.held = 0.0
        self.offered: list[tuple[Terms, float]] = []
        self.paces: dict[str, tuple[int, float]] = {}
        self.refused_since: dict[int, tuple[float, float]] = {}

    def begin(self) -> None:
        super().begin()
        self.offered = []
        self.publish()

    def publish(self) -> None:
        base = self.meter.size_before if self.seat.busy else self.meter.size
        total = self.held + sum(need for _, need in self.offered)
        self.seat.expected_size = base + total if total else 0

    def claim_promise(self, jobs: list[Candidate]) -> float:
        """Keeps the memory that was promised to a claimed batch until the caller takes it off `held`."""
        promised = dict(self.offered)
        need = max(promised.get(terms, 0) for terms in {job.terms for job in jobs})
        self.held += need
        return need

    def observe(self, handler: str, tally: profiles.Tally) -> None:
        mean = tally.total_ms / 1000 / tally.runs
        count, pace = self.paces.get(handler, (0, mean))
        self.paces[handler] = count + tally.runs, (pace + mean) / 2
        if estimate := self.estimates.get(handler):
            estimate.samples += tally.runs
            estimate.seconds += (mean - estimate.seconds) * tally.runs / estimate.samples
            estimate.need, estimate.expired_need = max(estimate.need, tally.memory_need_mb), 0

    def pace(self, terms: Terms) -> float:
        count, pace = self.paces.get(terms.handler, (0, 0))
        return pace if count >= QUICK_SAMPLES and pace < QUICK else math.inf

    def _weigh_memory(self, terms: Terms, estimate: Estimate) -> Refusal | bool:
        need = self.need(terms)
        if max(need, estimate.expired_need) < SLIGHT:
            return self._admit(terms, need, 0, self._memory(fresh=False))
        # Read and promise as one step, or two workers would both count on the same free memory.
        with self.board.locked():
            return self._admit(terms, need, estimate.expired_need, self._memory(fresh=True))

    def _admit(
        self, terms: Terms, need: float, expired_need: float, memory: fit.SystemMemory | None
    ) -> Refusal | bool:
        promise = need
        if memory is not None:
            refusal = self._draining_for_another(terms) or memory.refusal(need)
            alone = refusal is None and memory.refusal(expired_need) is not None
            if alone and (self.board.busy_slots() or memory.promised or self.offered):
                detail = f"It last needed {expired_need:.0f} MB, more than is free, so it is tried alone."
                refusal = Refusal("system_memory", detail)
            if refusal:
                self._after_refusal(terms, can_fit=alone or memory.fits_once_drained(need))
                return refusal
            promise = expired_need if alone else need
        if not self._fits_process(terms, need):
            return False
        if self.board.pool.drain_for == terms.demand:
            self.board.pool.drain_until = 0
        self.refused_since.pop(terms.demand, None)
        self.offered.append((terms, promise))
        self.publish()
        return True

    def _draining_for_another(self, terms: Terms) -> Refusal | None:
        pool = self.board.pool
        if pool.drain_until > time.monotonic() and pool.drain_for != terms.demand:
            return Refusal(
                "system_memory", "The pool is letting its jobs end, to make room for a larger one."
            )
        return None

    def _after_refusal(self, terms: Terms, *, can_fit: bool) -> None:
        now = time.monotonic()
        since, last = self.refused_since.get(terms.demand, (now, now))
        self.refused_since[terms.demand] = since if now - last < 60 else now, now
        if can_fit and now - since > DRAIN_AFTER and not self._draining_for_another(terms):
            self.board.pool.drain_for, self.board.pool.drain_until = terms.demand, now + DRAIN_LAPSES
        # What earlier jobs left in this process may be just what is missing.
        if can_fit and not self.seat.busy and self.meter.size - self.meter.fresh_size > WORTH_FREEING:
            self.wants_replacing = True

    def _fits_process(self, terms: Terms, need: float) -> bool:
        most, headroom = settings.WORKER_MAX_MEMORY, settings.RESOURCE_MEMORY_HEADROOM_MB
        if fit.fits_process(max(self.meter.size, self.seat.expected_size), need, headroom, most):
            return True
        if self.seat.busy or self.offered:
            return False
        if not self.is_fresh:
            self.wants_replacing = True
            return False
        logger.warning(
            "%s needs about %.0f MB, which even a fresh worker of %.0f MB cannot give within "
            "QUEUETY_WORKER_MAX_MEMORY (%d MB). It runs all the same.",
            *(printable(terms.handler), need, self.meter.size, most),
        )
        return True
