"""Handlers and workflows that the pools start by the clock."""

from queuety.schedules import timer  # noqa: F401  (adds itself to the pools' duties)
from queuety.schedules.declarations import problems

__all__ = ["problems"]
