"""Many jobs that are followed as one."""

from queuety.batches import retention  # noqa: F401  (adds itself to the pools' duties)
