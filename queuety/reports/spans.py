from datetime import datetime

from queuety import clock


def seconds_between(start: datetime, end: datetime) -> float:
    """Never negative. Either may be a model's value, which is naive without USE_TZ."""
    return max(0.0, (clock.aware(end) - clock.aware(start)).total_seconds())
