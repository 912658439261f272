from queuety.jobs import inline


def work(*queues):
    """Runs jobs here until none can start, and returns the number of attempts."""
    return sum(1 for _ in inline.attempts(queues))
