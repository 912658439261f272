"""A worker's side of a claim: which jobs it takes, and which of them run as one batch."""

import math
import time
from collections.abc import Collection
from typing import Any

from queuety import states
from queuety.admission.terms import Candidate, Refusal, Terms
from queuety.jobs import registry
from queuety.jobs.handlers import Handler

# A batch is planned to take this long.
BATCH_SECONDS = 0.02
# No job of a batch starts later than this after the claim, which bounds how stale a claim can be.
BATCH_DEADLINE = 0.05
IMPORT_RETRY = 30.0
MOST_KNOWN = 10_000


class Judge:
    """Whether this process can run a job. This one asks only whether it has the handler."""

    def __init__(self) -> None:
        self.handlers: dict[int, Handler[..., Any]] = {}
        self.unknown: dict[int, tuple[Refusal, float]] = {}
        self.unseen: list[Terms] = []
        self.refused_until: dict[int, float] = {}

    def begin(self) -> None:
        """A claim's transaction is starting, or starting again."""
        now = time.monotonic()
        self.refused_until = {demand: until for demand, until in self.refused_until.items() if until > now}
        # Only here: from a claim until its jobs are prepared, their handlers must stay.
        if len(self.handlers) + len(self.unknown) > MOST_KNOWN:
            self.handlers.clear()
            self.unknown.clear()

    def study(self) -> bool:
        """Does what must not be done under a lock, such as importing. Returns whether there was any."""
        unseen, self.unseen = self.unseen, []
        for terms in unseen:
            self.learn(terms)
        return bool(unseen)

    def learn(self, terms: Terms) -> None:
        try:
            handler = registry.resolve(terms.handler, terms.options.get("path"))
            if misfit := handler.misfit(terms.options["shape"]):
                raise registry.UnknownHandler(f"Its {terms.handler} does not take these arguments: {misfit}.")
        except registry.UnknownHandler as error:
            refusal = Refusal("unknown_handler", f"The last worker to look cannot run this job. {error}")
            self.unknown[terms.demand] = refusal, time.monotonic() + IMPORT_RETRY
        else:
            self.handlers[terms.demand] = handler
            self.unknown.pop(terms.demand, None)

    def weigh(self, terms: Terms) -> Refusal | bool:
        """True admits the job; False means take nothing more in this claim."""
        if terms.demand in self.handlers:
            return True
        refusal, until = self.unknown.get(terms.demand, (None, 0))
        if refusal is not None and until > time.monotonic():
            self.refused_until[terms.demand] = until
            return refusal
        self.unseen.append(terms)
        return False

    def pace(self, terms: Terms) -> float:
        """Seconds per job, for a handler that is measured as very quick; otherwise infinity."""
        return math.inf


class Desk:
    """Fills up to `slots` batches. A job that may not be batched is a batch of one."""

    def __init__(self, judge: Judge, slots: int, batch_size: int = 1) -> None:
        self.judge = judge
        self.slots = slots
        self.batch_size = batch_size
        self.clear()

    def clear(self) -> None:
        self.judge.begin()
        self.batches: list[list[Candidate]] = []
        self.has_room = self.slots > 0
        self.wants_more = False
        # Of the last batch, while more can join it:
        self._seconds = math.inf
        self._paces: dict[Terms, float] = {}

    @property
    def refused(self) -> Collection[int]:
        return self.judge.refused_until

    def offer(self, job: Candidate, gated: bool) -> Refusal | bool:
        terms = job.terms
        alone = gated or job.flags & states.SOLO or terms.atomic
        weighed = not alone and terms in self._paces
        pace = math.inf if alone else self._paces[terms] if weighed else self.judge.pace(terms)
        joins = self._seconds + pace <= BATCH_SECONDS
        verdict: Refusal | bool = joins or len(self.batches) < self.slots
        if verdict and not (weighed and joins):
            verdict = self.judge.weigh(terms)
        if verdict is not True:
            self.has_room = verdict is not False
            return verdict
        if not joins:
            self.batches.append([])
            self._seconds, self._paces = 0.0, {}
        batch = self.batches[-1]
        batch.append(job)
        self._paces[terms] = pace
        self._seconds += pace if len(batch) < self.batch_size else math.inf
        self.wants_more = self._seconds + pace <= BATCH_SECONDS
        self.has_room = self.wants_more or len(self.batches) < self.slots
        return True
