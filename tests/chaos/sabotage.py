"""`python -m tests.chaos.sabotage PART queuety_work ...` runs a pool with one of its safeguards broken."""

import sys
import time

import django
from django.core.management import execute_from_command_line

from queuety import tables
from queuety.admission import locks, usage
from queuety.jobs import record
from queuety.jobs.outcome import DONE


def fencing():
    """A result is recorded under whatever token its job has now."""
    honest = record.record

    def careless(outcomes, *, hopeful=False):
        jobs = tables.Job.objects.filter(id__in=[outcome.job.id for outcome in outcomes])
        tokens = dict(jobs.values_list("id", "token"))
        return honest([o._replace(token=tokens[o.job.id]) if o.kind == DONE else o for o in outcomes])

    record.record = careless


def gate_lock():
    """No lock is taken. The pause, harmless under the lock, makes sure that two claims meet."""
    honest = usage.running_soon

    def leisurely(gates):
        uses = honest(gates)()
        time.sleep(0.02)
        return lambda: uses

    usage.running_soon = leisurely
    locks.GateLocks.take = lambda self, gates: set(gates)


PARTS = {"fencing": fencing, "gate-lock": gate_lock}

if __name__ == "__main__":
    django.setup()
    PARTS[sys.argv.pop(1)]()
    execute_from_command_line()
