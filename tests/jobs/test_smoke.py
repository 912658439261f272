import pytest

import queuety
from tests.support.engine import work

pytestmark = pytest.mark.django_db


@queuety.handler
def add(a, b=1):
    return a + b


@queuety.handler(backoff=[0])
def boom():
    raise ValueError("x\0")


@queuety.handler
async def aio(x):
    queuety.current().progress(1, 2, "hi")
    return x


def test_it(settings):
    settings.QUEUETY_RESOURCE_GROUP_COST_BUDGETS = "t:*=3"
    j = add.dispatch(1, b=2)
    ids = add.using(concurrency_group="t:{a}", cost_units=2).dispatch_many({"a": n % 3} for n in range(20))
    big = add.using(concurrency_group="t:1", cost_units=4).dispatch(1)
    b = boom.dispatch()
    a = aio.dispatch("é")
    after = add.using(after=b).dispatch(1)
    u = add.using(unique=True, delay=5)
    assert u.dispatch(1) == u.dispatch(a=1)
    k = add.using(idempotency_key="k", atomic=True)
    kk = k.dispatch(1)
    assert kk == k.dispatch(2)
    r = add.using(rate_limit=(2, 60)).dispatch_many([{"a": 1}] * 3)
    un = queuety.dispatch("no.such", {"a": 1})
    work()
    S = queuety.job_status
    assert S(j).result == 3 and S(kk).result == 2
    assert [S(i).result for i in ids] == [n % 3 + 1 for n in range(20)]
    assert S(big).waiting_reason == "over_budget"
    assert (S(b).status, S(b).attempts) == ("buried", 3)
    assert S(a).progress.message == "hi"
    assert S(after).waiting_reason == "dependency"
    assert S(r[2]).waiting_reason == "rate_limit"
    assert S(un).waiting_reason == "unknown_handler"
    queuety.set_budget(group="t:1", cost_units=5)
    queuety.cancel_job(r[2])
    assert work() == 1
    print(queuety.capacity(), queuety.stats())
