"""Admission by profile: whether a job fits the time that is left, and the machine."""

import logging
import time
from dataclasses import dataclass

from queuety import db
from queuety.admission import fit, profiles, system_memory
from queuety.admission.terms import Refusal, Terms
from queuety.conf import MB, settings
from queuety.jobs.desk import Judge
from queuety.text import printable
from queuety.worker.board import Board
from queuety.worker.config import PoolConfig
from queuety.worker.drain import SLIGHT, Drain

logger = logging.getLogger("queuety.worker")

LOOK_AGAIN = 0.25
DRAINING = Refusal("system_memory", "The pool is letting its jobs end, to make room for a larger one.")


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
    grown = [seat.size - seat.fresh_size for seat in seats if seat.fresh_size]
    return fit.SystemMemory(
        available / MB,
        settings.RESOURCE_SYSTEM_MEMORY_HEADROOM_MB,
        promised=sum(max(0, seat.expected_size - seat.size) for seat in seats),
        taken=sum(each for each in grown if each >= SLIGHT),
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
        self.told: set[tuple[str, str]] = set()
        self.drain = Drain(board.pool, settings.WORKER_SLEEP)
        self.as_of = time.monotonic()
        self.short_of_memory_until = 0.0
        self._reading: tuple[float, int | None] = (0.0, None)

    def begin(self) -> None:
        super().begin()
        # Not after waiting for a lock: every estimate could then expire before it was used.
        if not db.in_transaction():
            self.as_of = time.monotonic()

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
        return estimate if estimate and estimate.expires_at > self.as_of else None

    def need(self, terms: Terms) -> float:
        estimate = self.estimates.get(terms.handler)
        return max(terms.memory_mb, estimate.need if estimate else 0)

    def weigh(self, terms: Terms) -> Refusal | bool:
        verdict = super().weigh(terms)
        if verdict is not True or not self.checks:
            return self._told(terms, verdict, logging.WARNING) if isinstance(verdict, Refusal) else verdict
        estimate = self._estimate(terms)
        if estimate is None:
            self.unseen.append(terms)
            return False
        if refusal := self._time_refusal(estimate):
            self.refused_until[terms.demand] = estimate.expires_at
            return self._told(terms, refusal, logging.INFO)
        verdict = self._weigh_memory(terms, estimate)
        if isinstance(verdict, Refusal):
            self.refused_until[terms.demand] = self.short_of_memory_until = time.monotonic() + LOOK_AGAIN
            return self._told(terms, verdict, logging.INFO)
        return verdict

    def _told(self, terms: Terms, refusal: Refusal, level: int) -> Refusal:
        """Or the log would show an idle pool beside waiting jobs. Once for each handler and reason."""
        subject = terms.handler, refusal.reason

        def tell() -> None:
            if subject not in self.told:
                self.told.add(subject)
                logger.log(level, "Jobs of %s wait as %s: %s", *map(printable, (*subject, refusal.detail)))

        db.after_commit(tell)
        return refusal

    def _time_refusal(self, estimate: Estimate) -> Refusal | None:
        config = self.config
        if not estimate.samples or (config.lenient and self._is_first()):
            return None
        headroom = settings.RESOURCE_TIME_HEADROOM_MS / 1000
        return fit.time_refusal(config.elapsed, estimate.seconds, headroom, config.envelope)

    def _is_first(self) -> bool:
        return not self.board.pool.has_claimed

    def _weigh_memory(self, terms: Terms, estimate: Estimate) -> Refusal | bool:
        memory = self._memory(fresh=False)
        return (memory and self._memory_refusal(terms, self.need(terms), memory)) or True

    def _memory_refusal(self, terms: Terms, need: float, memory: fit.SystemMemory) -> Refusal | None:
        held_back = self.drain.holds_back(terms.demand, need, time.monotonic())
        return DRAINING if held_back else memory.refusal(need)

    def _memory(self, *, fresh: bool) -> fit.SystemMemory | None:
        if not self.aware:
            return None
        if fresh or time.monotonic() - self._reading[0] > LOOK_AGAIN:
            self._reading = time.monotonic(), system_memory.available()
        return memory_of(self.board, self._reading[1])
