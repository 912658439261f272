"""State machines: named states, guarded events, and entry actions that run as jobs."""

from queuety.machines import owner, retention  # noqa: F401  They register themselves.
