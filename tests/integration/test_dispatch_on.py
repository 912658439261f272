import json

import pytest
from asgiref.sync import async_to_sync
from django.contrib.auth.models import AbstractUser
from django.core import serializers
from django.db import transaction
from django.db.models.signals import post_delete, post_save
from django.dispatch import Signal

import queuety
from queuety.testing import assert_dispatched, assert_not_dispatched
from tests.testapp.jobs import echo
from tests.testapp.models import Effect

pytestmark = pytest.mark.django_db

flow = queuety.workflow("on_save").wait_for_approval()


def its_id(instance, **_):
    return {"value": instance.pk}


@pytest.fixture
def connect():
    made = []

    def connect(signal, target, **options):
        receiver = queuety.dispatch_on(signal, target, **options)
        made.append((signal, receiver, options.get("sender")))

    yield connect
    for signal, receiver, sender in made:
        signal.disconnect(receiver, sender=sender)


@pytest.mark.parametrize("target", [echo, flow], ids=["handler", "workflow"])
class TestEitherTarget:
    def test_when_chooses_the_signals_and_map_gives_the_arguments(self, connect, target):
        connect(post_save, target, sender=Effect, when=lambda created, **_: created, map=its_id)
        effect = Effect.objects.create()
        effect.save()
        assert_dispatched(target, times=1)
        assert_dispatched(target, value=effect.pk)

    def test_a_key_allows_one_dispatch_and_none_allows_any(self, connect, target):
        connect(
            post_save,
            target,
            sender="testapp.Effect",
            idempotency_key=lambda instance, **_: instance.label or None,
        )
        for label in ("a", "a", "b", "", ""):
            Effect.objects.create(label=label)
        assert_dispatched(target, times=4)

    def test_a_rolled_back_save_dispatches_nothing(self, connect, target):
        connect(post_save, target, sender=Effect)
        with transaction.atomic():
            Effect.objects.create()
            assert_dispatched(target)
            transaction.set_rollback(True)
        assert_not_dispatched(target)


def test_loading_a_fixture_dispatches_nothing(connect):
    connect(post_save, echo, sender=Effect)
    for row in serializers.deserialize("json", json.dumps([{"model": "testapp.effect", "fields": {}}])):
        row.save()
    assert Effect.objects.exists()
    assert_not_dispatched(echo)


def test_a_deleted_row_still_gives_its_id(connect):
    connect(post_delete, echo, sender=Effect, map=its_id)
    effect = Effect.objects.create()
    number = effect.pk
    effect.delete()
    assert_dispatched(echo, value=number)


def test_any_signal_serves_also_when_sent_from_async_code(connect):
    paid = Signal()
    connect(
        paid, echo.using(queue="mail"), map=lambda amount, **_: {"value": amount}, idempotency_key="first"
    )
    async_to_sync(paid.asend)(None, amount=5)
    paid.send(None, amount=6)
    assert_dispatched(echo, value=5)
    assert queuety.stats("mail")["pending"] == 1


@queuety.handler
def index(effect_id):
    pass


async def is_new(**_):
    return False


@pytest.mark.parametrize(
    ("arguments", "options", "complaint"),
    [
        ((echo, post_save), {}, "signal first"),
        ((post_save, its_id), {}, "must be a handler"),
        ((post_save, echo), {"sender": "Effect"}, "app_label.ModelName"),
        ((post_save, echo), {"sender": Effect()}, "must be a model"),
        ((post_save, echo), {"sender": [Effect]}, "one sender"),
        ((post_save, echo), {"sender": AbstractUser}, "AbstractUser is abstract"),
        ((post_save, index), {}, "needs a map.*'effect_id'"),
        ((post_save, echo), {"idempotency_key": "review:{instance.pk}"}, "one dispatch ever"),
        ((post_save, echo), {"when": lambda instance: True}, r"must end in \*\*kwargs"),
        ((post_save, echo), {"when": is_new}, "plain function"),
        ((post_save, echo), {"map": {"value": 1}}, "plain function"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(arguments, options, complaint):
    with pytest.raises(queuety.InvalidOptions, match=complaint):
        queuety.dispatch_on(*arguments, **options)


def test_a_map_that_gives_no_dict_is_named(connect):
    connect(post_save, echo, sender=Effect, map=lambda instance, **_: instance.pk)
    with pytest.raises(TypeError, match="map must return a dict"):
        Effect.objects.create()
