"""What handlers saw, in a file: tests judge concurrency by this, not by Queuety's own books."""

import contextlib
import json
import os
import time
from pathlib import Path
from types import SimpleNamespace

import queuety


def folder():
    return Path(os.environ["QUEUETYTEST_JOURNAL"])


def note(event, **facts):
    """Called by handlers. One append is atomic, and the monotonic clock is shared by all processes."""
    entry = {"event": event, "at": time.monotonic(), "pid": os.getpid(), "job": queuety.current().job_id}
    with open(folder() / "journal", "ab", buffering=0) as file:
        file.write(json.dumps(entry | facts).encode() + b"\n")


@contextlib.contextmanager
def span(**facts):
    note("start", **facts)
    try:
        yield
    finally:
        note("end", **facts)


def wait_for(latch):
    """Called by handlers: blocks until the test calls `release`."""
    while not (folder() / f"latch-{latch}").exists():
        time.sleep(0.01)


def release(latch):
    (folder() / f"latch-{latch}").touch()


def entries(event=None, **facts):
    path = folder() / "journal"
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    wanted = facts | ({"event": event} if event else {})
    found = [entry for entry in map(json.loads, lines) if wanted.items() <= entry.items()]
    return [SimpleNamespace(**entry) for entry in sorted(found, key=lambda entry: entry["at"])]


def peak(weight=lambda entry: 1, **facts):
    """The highest total weight of the spans that were open at once."""
    level = highest = 0
    for entry in entries(**facts):
        level += {"start": 1, "end": -1}.get(entry.event, 0) * weight(entry)
        highest = max(highest, level)
    return highest
