import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.http import JsonResponse
from django.urls import path

import queuety
from queuety.models import Job, Workflow
from queuety.testing import drain
from tests.testapp.models import Effect

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.urls(__name__)]


@queuety.handler
def read(effect_id):
    return Effect.objects.get(id=effect_id).label


flow = queuety.workflow("from_a_view").wait_for_approval()


def create(request):
    effect = Effect.objects.create(label="saved")
    ids = {"job": read.using(idempotency_key="key").dispatch(effect.id), "run": flow.dispatch()}
    if "fail" in request.POST:
        raise ValueError("after the dispatch")
    return JsonResponse(ids)


async def acreate(request):
    effect = await Effect.objects.acreate(label="saved")
    return JsonResponse({"job": await read.adispatch(effect.id), "run": await flow.adispatch()})


async def forget_to_await(request):
    read.dispatch(1)


urlpatterns = [path("sync", create), path("async", acreate), path("blocking", forget_to_await)]


def check(response):
    ids = response.json()
    assert drain() == 1
    assert queuety.job_status(ids["job"]).result == "saved"
    assert queuety.workflow_status(ids["run"]).status == "waiting_for_signal"


@pytest.mark.parametrize("url", ["/sync", "/async"])
def test_a_view_dispatches_under_wsgi(client, url):
    check(client.post(url))


@pytest.mark.parametrize("url", ["/sync", "/async"])
def test_a_view_dispatches_under_asgi(async_client, url):
    check(async_to_sync(async_client.post)(url))


def test_a_blocking_dispatch_in_an_async_view_is_refused(client):
    with pytest.raises(Exception, match="async context"):
        client.post("/blocking")
    assert not Job.objects.exists()


def test_with_atomic_requests_a_failed_view_leaves_no_work_and_no_key(client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with pytest.raises(ValueError, match="after the dispatch"):
        client.post("/sync", {"fail": 1})
    assert (Effect.objects.count(), Job.objects.count(), Workflow.objects.count()) == (0, 0, 0)
    check(client.post("/sync"))
