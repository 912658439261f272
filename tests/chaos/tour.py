"""The part of a chaos run's workflow that goes through every kind of step, in a loop."""

import contextlib

import queuety
from tests.chaos.work import PATIENT, span
from tests.testapp.models import Effect

LAPS = 2
# A lap is free, but for the step of its run_workflow child and the run that this step dispatches.
COST = LAPS * 2


def step(state, name, cost=0, **facts):
    return span(f"{state['tree']}/lap-{state['lap']}/{name}", (), cost, tree=state["tree"], **facts)


@queuety.handler(atomic=True, **PATIENT)
def lap(state):
    state["lap"] = state.get("lap", 0) + 1
    with step(state, "lap", writes=True):
        Effect.objects.create(label=f"{state['tree']}/lap-{state['lap']}/lap")
        return {"lap": state["lap"]}


@queuety.handler(**PATIENT)
def left(state):
    return {"left": state["lap"], "side": "left"}


@queuety.handler(**PATIENT)
def right(state):
    return {"side": "right"}


@queuety.handler(**PATIENT)
def racer(state, item, index):
    if index == 0:
        raise queuety.Fail("The first branch always loses.")
    return state["lap"]


@queuety.handler(**PATIENT)
def votes(state, outputs):
    return {"votes": outputs.count(state["lap"])}


@queuety.handler(**PATIENT)
def stream(state):
    yield from range(len(queuety.current().chunks), 3)
    return {"chunks": queuety.current().chunks}


@queuety.handler(**PATIENT)
def delegate(state):
    with step(state, "delegate", 1, child=True):
        return {"errand": errand.idempotency_key(f"{state['tree']}/{state['lap']}").dispatch(state)}


@queuety.handler(**PATIENT)
def run_errand(state):
    with step(state, "errand", 1, child=True):
        pass


@queuety.handler(**PATIENT)
def is_last_lap(state):
    number = state["lap"]
    whole = (
        (state["left"], state["side"], state["chunks"]) == (number, "right", [0, 1, 2])
        and number in state["first"]
        and state["votes"] >= 2
        and state["settled"] == [None, *[number] * (len(state["items"]) - 1)]
        and (state["ping"], set(state["pair"])) == ({"lap": number}, {"a", "b"})
        and "outcome" in state["decision"]
    )
    with step(state, "test", whole=whole):
        return number == LAPS


# A retry keeps its age, so at equal priority a hundred of these would keep the newer steps from the workers.
@queuety.handler(max_attempts=10**6, backoff=[0.05], priority=queuety.Priority.LOW)
def attend(run_id):
    """The world outside a run: it sends whatever the run waits for, until the run has ended."""
    with contextlib.suppress(queuety.InvalidTransition):
        while (run := queuety.workflow_status(run_id)).status == "waiting_for_signal":
            if (awaited := run.waiting_for[0]) == "approval":
                queuety.approve_workflow(run_id)
            elif awaited == "decision":
                queuety.reject_workflow(run_id)
            elif awaited == "input":
                queuety.submit_workflow_input(run_id, stranger.dispatch())
            else:
                queuety.signal(run_id, awaited, {"lap": run.state["lap"]})
    if queuety.workflow_status(run_id).finished_at is None:
        raise queuety.Retry(after=0.25)


errand = queuety.workflow("chaos-errand").then(run_errand)
deputy = queuety.workflow("chaos-deputy").max_tree_cost_units(2).then(delegate).wait_for_workflow("errand")
# Of another family, so that its end and its waiter are under different locks.
stranger = queuety.workflow("chaos-stranger").delay(0.02)


def added_to(workflow):
    return (
        workflow.then(lap, cost_units=0)
        .parallel([left, right], cost_units=0)
        .for_each("items", racer, "first", mode="first_success", cost_units=0)
        .for_each("items", racer, mode="quorum", quorum=2, reducer=votes, cost_units=0)
        .for_each("items", racer, "settled", mode="settled", cost_units=0)
        .then(stream, cost_units=0)
        .run_workflow(deputy)
        .delay(0.02)
        .wait_for_signal("ping", "ping", correlation_key="lap")
        .wait_for_signals(["a", "b"], result_key="pair")
        .wait_for_approval()
        .wait_for_decision()
        .wait_for_input()
        .wait_for_workflow("input")
        .repeat_until("lap", condition=is_last_lap)
        .repeat_while("lap", "lap", 0)
    )
