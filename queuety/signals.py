"""Signals about jobs, runs and machines. Outcomes are sent after their commit; errors are only logged."""

from django.dispatch import Signal

__all__ = [
    "budget_exceeded",
    "job_buried",
    "job_completed",
    "job_failed",
    "job_started",
    "machine_completed",
    "machine_failed",
    "workflow_completed",
    "workflow_failed",
]

job_started = Signal()
job_completed = Signal()
job_failed = Signal()
job_buried = Signal()
workflow_completed = Signal()
workflow_failed = Signal()
machine_completed = Signal()
machine_failed = Signal()
budget_exceeded = Signal()
