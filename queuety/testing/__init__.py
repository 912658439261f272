"""Helpers for a project's own tests. They use the real engine and the test's database."""

from queuety.testing.assertions import assert_dispatched, assert_not_dispatched
from queuety.testing.draining import drain

__all__ = ["assert_dispatched", "assert_not_dispatched", "drain"]
