import re

import pytest

import queuety
from tests.machines.handlers import blank, echo, is_editor, plan, session

pytestmark = pytest.mark.once

a = blank.state("a")


@queuety.handler
def takes_one(state):
    pass


@queuety.handler
def streams(state, event, payload):
    yield


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: blank, "Machine 'm' has no states"),
        (lambda: queuety.machine(""), "must not be empty"),
        (lambda: blank.on("go", "a"), "on() must follow the state()"),
        (lambda: blank.action(echo), "action() must follow the state()"),
        (lambda: a.state("a"), "state 'a': That name is taken"),
        (lambda: a.state("x" * 256), "the limit is 255"),
        (lambda: a.state("b", terminal=True), "state 'b': terminal must be one of completed, failed"),
        (lambda: a.on("go", "dnoe").state("done"), "'dnoe', and no state has that name. Did you mean 'done'"),
        (lambda: a.initial("b"), "The initial state is 'b', and no state has that name"),
        (lambda: a.on(3, "a"), "state 'a': An event's name must be a string"),
        (lambda: a.on("go", "a").on("go", "b", guard=is_editor), "'go' already leads to 'a', never to 'b'"),
        (lambda: a.on("go", "a", guard=is_editor).on("go", "b", guard=is_editor), "never to 'b'"),
        (lambda: a.state("z", terminal="failed").on("go", "a"), "state 'z': It is terminal"),
        (lambda: a.on("go", "a", guard=lambda *_: True), "state 'a': The guard of 'go' must be a handler"),
        (lambda: a.action(print), "state 'a': An action must be a handler"),
        (lambda: a.action(takes_one), "is called with (state, event, payload)"),
        (lambda: a.action(streams), "cannot be a generator"),
        (lambda: a.action(echo).action(plan), "has an action already"),
        (lambda: a.action(echo, cost_unit=2), "Did you mean 'cost_units'"),
        (lambda: a.max_transitions(-1), "max_transitions"),
    ],
)
def test_a_definition_that_cannot_work_is_refused_without_a_database(build, message):
    with pytest.raises(queuety.InvalidOptions, match=re.escape(message)):
        build().dispatch()


def test_the_hash_covers_the_definition_and_not_the_key_or_the_handlers_own_options():
    base = session.definition_hash
    different = [
        session.version("v2"),
        session.max_cost_units(5),
        session.on_queue("q"),
        session.initial("planning"),
        session.action(echo),
        session.action(echo, cost_units=2),
        session.state("more"),
    ]
    assert len({base, *(each.definition_hash for each in different)}) == len(different) + 1
    assert session.idempotency_key("k").definition_hash == base == session.definition_hash
    assert session.initial("awaiting_user").definition_hash == base
    assert a.action(echo.using(cost_units=9)).definition_hash == a.action(echo).definition_hash
