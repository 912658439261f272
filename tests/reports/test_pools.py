import pytest

from queuety.reports.pools import pools
from tests.factories import JobFactory, PoolFactory, ago, worker

pytestmark = pytest.mark.django_db


def test_a_worker_shows_its_memory_and_the_job_that_it_still_runs():
    running, ended = JobFactory(running=True, started_at=ago(90)), JobFactory(completed=True)
    PoolFactory(serves=["exports"], crew=[worker(7, 81.5, [running]), worker(8, 60, [ended])])
    (pool,) = pools()
    busy, between = pool.workers
    assert (pool.status, pool.queues, busy.pid, busy.memory_mb) == ("running", ("exports",), 7, 81.5)
    assert (busy.jobs[0].id, between.jobs) == (running.id, ())
    assert busy.jobs[0].running_for == pytest.approx(90, abs=20)


def test_a_pool_whose_lease_has_run_out_is_silent():
    PoolFactory(host="a", expires_at=ago(5))
    PoolFactory(host="b", stopping=True)
    assert [pool.status for pool in pools()] == ["silent", "stopping"]
