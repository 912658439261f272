"""A job queue, durable workflows and state machines for Django that know what work costs."""

from queuety import signals
from queuety.admission.capacity import Capacity, capacity, pause_queue, resume_queue, set_budget
from queuety.admission.profiles import HandlerProfile, handler_profile
from queuety.batches.builder import BatchBuilder, batch
from queuety.batches.owner import cancel_batch
from queuety.batches.status import BatchStatus, batch_results, batch_status
from queuety.exceptions import (
    BudgetExceeded,
    Fail,
    InvalidOptions,
    InvalidPayload,
    InvalidSetting,
    InvalidTransition,
    NotFound,
    QueuetyError,
    Retry,
)
from queuety.jobs.context import Context, current
from queuety.jobs.control import cancel_job, retry_job
from queuety.jobs.decorator import dispatch, handler
from queuety.jobs.handlers import Handler
from queuety.jobs.options import Priority
from queuety.jobs.status import JobStatus, Progress, job_status, stats
from queuety.schedules.control import (
    ScheduleStatus,
    list_schedules,
    pause_schedule,
    resume_schedule,
    run_schedule,
)
from queuety.schedules.declarations import schedule
from queuety.triggers import dispatch_on

__all__ = [
    "BatchBuilder",
    "BatchStatus",
    "BudgetExceeded",
    "Capacity",
    "Context",
    "Fail",
    "Handler",
    "HandlerProfile",
    "InvalidOptions",
    "InvalidPayload",
    "InvalidSetting",
    "InvalidTransition",
    "JobStatus",
    "NotFound",
    "Priority",
    "Progress",
    "QueuetyError",
    "Retry",
    "ScheduleStatus",
    "batch",
    "batch_results",
    "batch_status",
    "cancel_batch",
    "cancel_job",
    "capacity",
    "current",
    "dispatch",
    "dispatch_on",
    "handler",
    "handler_profile",
    "job_status",
    "list_schedules",
    "pause_queue",
    "pause_schedule",
    "resume_queue",
    "resume_schedule",
    "retry_job",
    "run_schedule",
    "schedule",
    "set_budget",
    "signals",
    "stats",
]
