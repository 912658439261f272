"""The keeper acting for this pool's workers, from what they posted on the board."""

import time
from collections.abc import Sequence
from typing import Any

from queuety import db, states
from queuety.admission import profiles
from queuety.conf import settings
from queuety.jobs import rescue
from queuety.jobs.outcome import DONE, FAILED, RETURNED, Outcome
from queuety.jobs.rescue import Claimed
from queuety.worker.board import Board, Phase, Seat, Slot

# How long past its deadline a batch is left to its own worker.
SPLIT_AFTER = 0.15


def settle_dead(board: Board) -> int:
    dead = [seat for seat in board.seats if seat.record.phase == Phase.DEAD]
    for seat in dead:
        _settle(seat)
        # The worker's last claim may yet commit.
        board.pool.doubt_at = board.pool.active_at = time.monotonic()
        seat.clear()
    return len(dead)


def _settle(seat: Seat) -> None:
    record = seat.record
    finished: dict[tuple[int, int], Sequence[Any]] = {}
    charged: dict[tuple[int, int], Slot] = {}
    for slot in seat.slots:
        if snapshot := slot.snapshot():
            finished |= {(job_id, snapshot.token): details for job_id, details in snapshot.finished.items()}
            if snapshot.running and (record.crashed or slot.record.blamed_id == snapshot.running):
                charged[snapshot.running, snapshot.token] = slot
    outcomes = []
    tallies = {}
    for job, token in rescue.claimed(record.pool_id, f"worker_id = {record.worker_id:d}"):
        if (job.id, token) in finished:
            outcomes.append(_as_posted(Claimed(job, token), finished[job.id, token]))
        elif (job.id, token) not in charged:
            outcomes.append(Outcome(job, token, RETURNED))
        else:
            timeout = job.terms.options.get("timeout", settings.MAX_EXECUTION_TIME)
            error = record.cause.decode() if record.crashed else f"Stopped at its timeout of {timeout:g} s."
            # A crash may have been no fault of the job's, so it runs again at once. Threads' jobs that crash
            # together again back off, so that the jitter parts the culprit from the rest.
            at_once = record.crashed and (len(charged) == 1 or job.attempts == 1)
            outcomes.append(Outcome(job, token, FAILED, error, delay=0 if at_once else None))
            if not job.flags & states.CANCEL_ASKED:
                seconds = max(0.0, time.monotonic() - charged[job.id, token].record.start_by)
                need = max(0.0, record.peak_size - record.fresh_size) / max(1, record.busy)
                tallies[job.terms.handler] = profiles.Tally.of([seconds], 1, need)
    # First, so that a job that was killed for its memory is weighed before it runs again.
    if tallies:
        profiles.save(tallies)
    rescue.settle(outcomes)


def _as_posted(claim: Claimed, details: Sequence[Any]) -> Outcome:
    return Outcome(*claim, *(details or [DONE]))


class Splitter:
    """When one job of a batch turns out slow: records those before it, and frees those after it."""

    def __init__(self, board: Board) -> None:
        self.board = board
        self.split: dict[Slot, tuple[int, int | None]] = {}

    def __call__(self) -> int:
        late = time.monotonic() - SPLIT_AFTER
        count = 0
        for seat in self.board.living():
            # A job that holds the GIL also stalls the batches of its process's other threads.
            for slot in seat.slots if seat.running_ids else ():
                record = slot.record
                if record.token and record.count > 1 and record.start_by < late:
                    count += self._split(seat, slot, late)
        return count

    def _split(self, seat: Seat, slot: Slot, late: float) -> int:
        snapshot = slot.snapshot()
        # The slot may have moved on to a new batch since its deadline was read.
        if not snapshot or slot.record.start_by >= late or slot.record.token != snapshot.token:
            return 0
        if self.split.get(slot) == (snapshot.token, snapshot.running):
            return 0
        unstarted = set(snapshot.unstarted)
        rescue.settle(
            [
                Outcome(*claim, RETURNED)
                if claim.job.id in unstarted
                else _as_posted(claim, snapshot.finished[claim.job.id])
                for claim in rescue.claimed(seat.record.pool_id, f"token = {snapshot.token:d}")
                if claim.job.id in unstarted or claim.job.id in snapshot.finished
            ]
        )
        if snapshot.running:
            db.patient(db.dialect().execute)(
                f"UPDATE queuety_job SET flags = flags & ~{states.BATCHED} WHERE id = %s AND token = %s",
                [snapshot.running, snapshot.token],
            )
        self.split[slot] = snapshot.token, snapshot.running
        return 1


def hand_back_unknown(board: Board) -> int:
    """Frees jobs that the database says we run and no worker knows of: their claim committed unseen."""
    pool_id = board.pool.id
    # In this order, because a token goes from `claiming` to a slot, and leaves it only once recorded.
    tokens = rescue.running_values("token", pool_id)
    tokens -= {seat.record.claiming for seat in board.seats}
    tokens -= {slot.record.token for seat in board.seats for slot in seat.slots}
    if not tokens:
        return 0
    lost = rescue.claimed(pool_id, f"token {db.dialect().among(tokens)}")
    rescue.settle([Outcome(*claim, RETURNED) for claim in lost])
    return len(lost)
