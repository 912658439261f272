import time


def until(condition, *, timeout=30, what=None):
    """Returns the condition's first true value. The timeout only ends a test that has already failed."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what or condition.__qualname__}"
        time.sleep(0.02)
    return value
