"""The work of a chaos run: handlers that write down what they do, and the limits that they run under."""

import contextlib
import os
import threading
import time

import queuety
from tests.support import journal
from tests.testapp.models import Effect

GROUP_BUDGETS = {"provider": 12, "tenant:*": 6}
QUEUE_BUDGETS = {"heavy": 10}
# Jobs at once, whatever they cost.
LIMITS = {"narrow": 2}
TENANTS = 5
# Enough that no job is buried merely because it was unlucky.
PATIENT = {"max_attempts": 100, "backoff": [0.05]}


def allowance(gate):
    """The most that a gate may hold, and whether that counts jobs rather than cost."""
    if gate in LIMITS:
        return LIMITS[gate], True
    return (GROUP_BUDGETS | QUEUE_BUDGETS)["tenant:*" if gate.startswith("tenant:") else gate], False


@contextlib.contextmanager
def span(label, gates=(), cost=1, **facts):
    """Gives a mark for the handler to return, by which a stored result is traced to its attempt."""
    mark = f"{os.getpid()}:{time.monotonic_ns()}"
    current = queuety.current()
    batch = f"{current.token}:{threading.get_ident()}"
    journal.note("start", mark=mark, label=label, gates=gates, cost=cost, batch=batch, **facts)
    returned = False
    try:
        yield mark
        returned = True
    finally:
        journal.note("end", mark=mark, returned=returned)


@queuety.handler(**PATIENT)
def quick(label):
    with span(label) as mark:
        return mark


@queuety.handler(**PATIENT)
def costly(label, gates, cost, seconds, stumbles=False):
    with span(label, gates, cost) as mark:
        time.sleep(seconds)
        if stumbles and queuety.current().attempt == 1:
            raise RuntimeError("The first attempt stumbles.")
        return mark


@queuety.handler(atomic=True, **PATIENT)
def write(label, gates, cost, seconds):
    with span(label, gates, cost, writes=True) as mark:
        Effect.objects.create(label=label)
        time.sleep(seconds)
        return mark


@queuety.handler(priority=100, **PATIENT)
def straggler(label, writes):
    """Waits until it is told to go on, which is only once its job has been taken from it."""
    with span(label, writes=writes) as mark:
        if not (journal.folder() / f"latch-others-{label}").exists():
            journal.wait_for(label)
        if writes:
            Effect.objects.create(label=label)
        return mark


def options(gates, cost):
    """The options of a job that passes these gates."""
    groups = [gate for gate in gates if gate not in QUEUE_BUDGETS]
    chosen = {"cost_units": cost, "queue": "heavy" if "heavy" in gates else "default"}
    if groups:
        chosen["concurrency_group"] = groups
        if groups[0] in LIMITS:
            chosen["concurrency_limit"] = LIMITS[groups[0]]
    return chosen


def random_job(rng, label):
    """A handler with its options, and its arguments."""
    if rng.random() < 0.65:
        return quick, {"label": label}
    tenant = f"tenant:{rng.randrange(TENANTS)}"
    gates = rng.choice(
        [[], ["narrow"], ["heavy"], [tenant], ["provider", tenant], [tenant, "provider"], ["heavy", tenant]]
    )
    cost = rng.choice([1, 1, 2, 3, 5])
    arguments = {"label": label, "gates": gates, "cost": cost, "seconds": rng.uniform(0.002, 0.04)}
    chosen = options(gates, cost) | {
        "priority": rng.choice([0, 0, 0, 10]),
        "delay": rng.choice([0, 0, 0, 0.2]),
    }
    if rng.random() < 0.3:
        return write.using(**chosen), arguments | {"seconds": 0.002}
    return costly.using(**chosen), arguments | {"stumbles": rng.random() < 0.02}


def whole_budget_jobs():
    """Jobs that can start only at a gate that holds nothing at all."""
    for gate in ("provider", "heavy", "narrow", *(f"tenant:{n}" for n in range(TENANTS))):
        most, by_count = allowance(gate)
        cost = 1 if by_count else most
        chosen = options([gate], cost) | ({"concurrency_limit": 1} if by_count else {})
        yield costly.using(**chosen), {"label": f"whole-{gate}", "gates": [gate], "cost": cost, "seconds": 0}


def rivals(count):
    """Any two at once pass the provider's budget. Each has a lane of its own, so only the gate parts them."""
    cost = GROUP_BUDGETS["provider"]
    for n in range(count):
        arguments = {"label": f"rival-{n}", "gates": ["provider"], "cost": cost, "seconds": 0.5}
        yield costly.using(**options(["provider", f"rival:{n}"], cost)), arguments
