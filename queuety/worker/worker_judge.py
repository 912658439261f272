"""Admission by profile in a worker: the memory of its own process, and the pace of its handlers."""

import logging
import math
import time

from queuety.admission import fit, profiles
from queuety.admission.terms import Candidate, Refusal, Terms
from queuety.conf import settings
from queuety.text import printable
from queuety.worker.board import Board, Seat
from queuety.worker.config import PoolConfig
from queuety.worker.drain import SLIGHT
from queuety.worker.judge import DRAINING, Estimate, PoolJudge
from queuety.worker.meter import Meter

logger = logging.getLogger("queuety.worker")

# A handler is batched once this many of its jobs have taken under QUICK seconds each.
QUICK = 0.002
QUICK_SAMPLES = 3
# MB that earlier jobs have left in a process.
WORTH_FREEING = 32


class WorkerJudge(PoolJudge):
    """Adds this process's own memory, promises memory to the jobs it admits, and knows what is quick."""

    def __init__(self, config: PoolConfig, board: Board, seat: Seat, meter: Meter) -> None:
        super().__init__(config, board)
        self.seat = seat.record
        self.meter = meter
        self.is_fresh = True
        self.wants_replacing = False
        # The next job must wait for those that this process runs.
        self.is_full = False
        # The needs of the batches in hand, and of those admitted in this claim.
        self.held = 0.0
        self.offered: list[tuple[Terms, float]] = []
        self.paces: dict[str, tuple[int, float]] = {}

    def begin(self) -> None:
        super().begin()
        self.offered = []
        self.publish()

    def learn(self, terms: Terms) -> None:
        super().learn(terms)
        if not self.seat.busy:
            self.meter.rebase(fresh=self.is_fresh)

    def _is_first(self) -> bool:
        return super()._is_first() and not self.offered

    def publish(self) -> None:
        base = self.meter.size_before if self.seat.busy else self.meter.size
        total = self.held + sum(need for _, need in self.offered)
        self.seat.expected_size = base + total if total >= SLIGHT else 0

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
        # A slight need is weighed against a recent reading, and takes no lock.
        if max(need, estimate.expired_need) < SLIGHT and self.board.pool.drain_for != terms.demand:
            return self._admit(terms, need, 0, self._memory(fresh=False))
        # Read and promise as one step, or two workers would both count on the same free memory.
        with self.board.locked():
            return self._admit(terms, need, estimate.expired_need, self._memory(fresh=True))

    def _admit(
        self, terms: Terms, need: float, expired_need: float, memory: fit.SystemMemory | None
    ) -> Refusal | bool:
        promise = need
        if memory is not None:
            refusal = self._memory_refusal(terms, need, memory)
            alone = refusal is None and memory.refusal(expired_need) is not None
            if alone and (self.board.busy_slots() or memory.promised or self.offered):
                detail = f"It last needed {expired_need:.0f} MB, more than is free, so it is tried alone."
                refusal = Refusal("system_memory", detail)
            if refusal:
                if refusal is not DRAINING:
                    self._make_room(terms, need, memory, alone=alone)
                return refusal
            promise = expired_need if alone else need
        if not self._fits_process(terms, need):
            return False
        self.drain.end(terms.demand)
        self.offered.append((terms, promise))
        self.publish()
        return True

    def _make_room(self, terms: Terms, need: float, memory: fit.SystemMemory, *, alone: bool) -> None:
        if not alone and not memory.fits_once_drained(need):
            self.drain.end(terms.demand)
            return
        now = time.monotonic()
        if alone or need >= SLIGHT:
            self.drain.ask(terms.demand, now, alone=alone)
        # What earlier jobs left in this process may be just what is missing.
        left_over = self.meter.size - self.meter.fresh_size
        drained = not any(seat.record.expected_size for seat in self.board.living())
        if self.drain.is_on(now) and drained and not alone:
            self.wants_replacing |= left_over >= SLIGHT
        elif not self.seat.busy:
            self.wants_replacing |= left_over > WORTH_FREEING

    def _fits_process(self, terms: Terms, need: float) -> bool:
        most, headroom = settings.WORKER_MAX_MEMORY, settings.RESOURCE_MEMORY_HEADROOM_MB
        if fit.fits_process(max(self.meter.size, self.seat.expected_size), need, headroom, most):
            return True
        if self.seat.busy or self.offered:
            self.is_full = True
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
