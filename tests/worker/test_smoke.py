import pytest, queuety
from tests.testapp.jobs import *
from tests.support.waiting import until
@pytest.mark.parametrize("flags", [(), ("--min-workers", 0, "--max-workers", 3), ("--workers",2,"--threads",3)])
def test_once(start_pool, flags):
    ids = echo.dispatch_many({"value": n} for n in range(3000))
    noted.using(concurrency_limit=2).dispatch_many([{"seconds": .01}] * 30)
    t = noted.using(timeout=.3, max_attempts=1).dispatch(seconds=20)
    pool = start_pool("--once", *flags)
    assert pool.wait() == 0
    assert queuety.stats()["completed"] == 3030
    assert "timeout" in queuety.job_status(t).error
    assert queuety.job_status(ids[-1]).result == 2999
    assert journal.peak(label=None) <= 3
    assert "Traceback" not in pool.log
