"""Prometheus metrics, read from the database at each scrape. Nothing is served until a project routes it."""

from importlib.util import find_spec

if not find_spec("prometheus_client"):
    raise ImportError(
        "Queuety's metrics need the prometheus-client package, which its extra 'prometheus' installs. "
        "Run: pip install prometheus-client"
    )

from queuety.metrics.collector import QueuetyCollector
from queuety.metrics.views import metrics_view

__all__ = ["QueuetyCollector", "metrics_view"]
