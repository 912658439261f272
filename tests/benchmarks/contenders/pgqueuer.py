"""PgQueuer at its best: async handlers on asyncpg and uvloop. Options: batch, tasks, limited."""

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from tests.benchmarks import trace
from tests.benchmarks.contenders import LIMIT, OPTIONS, URL, in_thousands

IS_POOL = False
BACKLOG = "SELECT 1 FROM pgqueuer LIMIT 1"

loop = uvloop.new_event_loop()


async def _open():
    return Queries(AsyncpgDriver(await asyncpg.connect(URL)))


store = loop.run_until_complete(_open())


async def _handle(job):
    kind, _, number = job.payload.decode().partition(":")
    await trace.aperform(kind, int(number))


def install():
    loop.run_until_complete(store.install())


def submit(kind, number):
    loop.run_until_complete(store.enqueue("free", f"{kind}:{number}".encode()))


def submit_many(kind, numbers):
    entrypoint = "limited" if kind in ("capped", "holder") else "free"
    for chunk in in_thousands(numbers):
        bodies = [f"{kind}:{number}".encode() for number in chunk]
        loop.run_until_complete(store.enqueue([entrypoint] * len(chunk), bodies, [0] * len(chunk)))


async def _serve():
    manager = QueueManager(store)
    manager.entrypoint("free")(_handle)
    if OPTIONS.get("limited"):
        manager.entrypoint("limited", concurrency_limit=LIMIT)(_handle)
    await manager.run(batch_size=OPTIONS.get("batch", 10), max_concurrent_tasks=OPTIONS.get("tasks", 0))


def serve():
    loop.run_until_complete(_serve())
