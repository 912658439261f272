"""The supervisor's hold on its worker processes: starting, watching, killing and burying them."""

import contextlib
import logging
import os
import signal
import time
from collections import defaultdict
from dataclasses import dataclass
from multiprocessing.process import BaseProcess

import psutil

from queuety.conf import MB, settings
from queuety.jobs.claim import new_id
from queuety.worker import boot
from queuety.worker.board import Board, Phase, Seat
from queuety.worker.config import PoolConfig
from queuety.worker.loop import Worker

logger = logging.getLogger("queuety.worker")

LONGEST_BACKOFF = 30.0


@dataclass
class Member:
    process: BaseProcess
    seat: Seat
    started_at: float
    # Why the supervisor killed it, if it did.
    killed_for: str | None = None

    @property
    def pid(self) -> int:
        return int(self.seat.record.pid)


def _work(config: PoolConfig, board: Board, seat_number: int) -> None:
    Worker(config, board, seat_number).run()


class Crew:
    def __init__(self, config: PoolConfig, board: Board) -> None:
        self.config = config
        self.board = board
        self.members: list[Member] = []
        self.failed_starts = 0
        self.no_start_before = 0.0
        self.largest_size = psutil.Process().memory_info().rss / MB
        self.sampled_at = 0.0

    def staying(self) -> list[Member]:
        return [member for member in self.members if not member.seat.record.stop and not member.killed_for]

    def grow_to(self, size: int) -> None:
        for number, seat in enumerate(self.board.seats):
            if len(self.staying()) >= size or time.monotonic() < self.no_start_before:
                return
            record = seat.record
            if record.phase == Phase.EMPTY:
                record.worker_id, record.pool_id, record.phase = new_id(), self.board.pool.id, Phase.BOOTING
                try:
                    process = boot.start(_work, "worker", self.config, self.board, number)
                except OSError as error:
                    seat.clear()
                    self._back_off(f"A worker could not be started ({error})")
                else:
                    record.pid = process.pid
                    self.members.append(Member(process, seat, time.monotonic()))

    def dismiss(self, member: Member) -> None:
        """It ends once it has no job, however long that takes."""
        member.seat.record.stop = True
        # The signal only ends its sleep. A busy worker is spared it: it could disturb a handler's C call.
        if not member.seat.record.busy:
            with contextlib.suppress(ProcessLookupError):
                os.kill(member.pid, signal.SIGTERM)

    def kill(self, member: Member, reason: str) -> None:
        if member.killed_for:
            return
        member.killed_for = reason
        if member.seat.record.busy:
            logger.warning("Killing worker %d: %s.", member.pid, reason)
        _kill_family(member.pid)

    def enforce_deadlines(self) -> None:
        now = time.monotonic()
        patience = max(settings.STALE_TIMEOUT, 5.0)
        for member in self.members:
            record = member.seat.record
            if record.phase == Phase.BOOTING and now - member.started_at > patience * (
                1 + self.failed_starts
            ):
                self.kill(member, "it hung while starting")
            # The keeper gets through, so this worker's connection is one that will never answer.
            if 0 < record.waiting_since < now - 4 * patience and now - self.board.pool.beat_at < patience:
                self.kill(member, "the database has not answered it")
            reasons = []
            for slot in member.seat.slots if record.busy else ():
                job_id = slot.running_id
                if job_id is None:
                    continue
                if slot.record.deadline < now and slot.running_id == job_id:
                    reasons.append(f"job {job_id} has passed its timeout")
                elif (
                    slot.record.cancel_id == job_id
                    and now - slot.record.cancel_at > settings.WORKER_SHUTDOWN_GRACE
                ):
                    reasons.append(f"job {job_id} was cancelled and has not stopped")
                else:
                    continue
                slot.record.blamed_id = job_id
            if reasons:
                self.kill(member, "; ".join(reasons))

    def reap(self) -> None:
        for member in [member for member in self.members if member.process.exitcode is not None]:
            record, code = member.seat.record, member.process.exitcode or 0
            # Capacity is freed only once all that the job started is gone.
            _kill_family(member.pid, reaped=True)
            self.members.remove(member)
            member.process.close()
            has_jobs = bool(record.claiming) or any(slot.record.token for slot in member.seat.slots)
            if not member.killed_for and (code or has_jobs):
                record.crashed, record.cause = True, f"Its worker process {_ending(code)}.".encode()
            if record.phase == Phase.BOOTING or (record.crashed and code > 0 and not record.busy):
                if not self.board.pool.stopping:
                    self._back_off(f"Worker {member.pid} {member.killed_for or _ending(code)} before any job")
            elif record.crashed:
                logger.warning("Worker %d %s.", member.pid, _ending(code))
            if has_jobs:
                record.phase = Phase.DEAD
            else:
                member.seat.clear()
        if any(member.seat.record.empty_at or member.seat.record.busy for member in self.members):
            self.failed_starts = 0

    def _back_off(self, problem: str) -> None:
        pause = min(0.1 * 2 ** min(self.failed_starts, 10), LONGEST_BACKOFF)
        self.failed_starts += 1
        self.no_start_before = time.monotonic() + pause
        logger.error("%s. The next starts in %.1f s.", problem, pause)

    def sample_memory(self) -> None:
        """Quick jobs measure themselves. This is for the rest, whose subprocesses only we can see."""
        now = time.monotonic()
        self.largest_size = max([self.largest_size, *(member.seat.record.size for member in self.members)])
        ages = [now - slot.record.start_by for m in self.members for slot in m.seat.slots if slot.running_id]
        ages = [age for age in ages if age > 0]
        if not ages or now - self.sampled_at < (0.1 if min(ages) < 2 else 0.5):
            return
        self.sampled_at = now
        own: dict[int, float] = {}
        children: defaultdict[int, float] = defaultdict(float)
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error, OSError):
                group, size = os.getpgid(process.pid), process.memory_info().rss / MB
                if group == process.pid:
                    own[group] = size
                else:
                    children[group] += size
        for member in self.members:
            record = member.seat.record
            if record.busy and member.pid in own:
                record.size = own[member.pid] + children[member.pid]
                record.peak_size = max(record.peak_size, record.size)
                record.children_peak = max(record.children_peak, children[member.pid])


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return f"was killed by {name}"


def _kill_family(pid: int, *, reaped: bool = False) -> None:
    """The process group, and any descendants that have left it."""
    strays = []
    if not reaped:
        with contextlib.suppress(psutil.Error):
            strays = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    for process in strays:
        with contextlib.suppress(psutil.Error):
            process.kill()
