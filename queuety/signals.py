"""Signals about jobs and runs. Outcomes are sent after their commit; a receiver's error is only logged."""

from django.dispatch import Signal

__all__ = [
    "budget_exceeded",
    "job_buried",
    "job_completed",
    "job_failed",
    "job_started",
    "workflow_completed",
    "workflow_failed",
]

job_started = Signal()
job_completed = Signal()
job_failed = Signal()
job_buried = Signal()
workflow_completed = Signal()
workflow_failed = Signal()
budget_exceeded = Signal()
