"""Handlers for the workflow tests. `calls` is what ran in this process; a label in `broken` fails."""

import queuety

calls = []
broken = set()


def note(label):
    calls.append(label)
    if label in broken:
        raise queuety.Fail(f"{label} is broken")


@queuety.handler
def first(state):
    note("first")
    return {"first": 1}


@queuety.handler
def second(state):
    note("second")
    return {"second": 2}


@queuety.handler
def last(state):
    note("last")
    return {"last": 3}


@queuety.handler
def count(state):
    note("count")
    return {"n": state.get("n", 0) + 1}


@queuety.handler
def echo(state):
    note("echo")
    return state["output"]


@queuety.handler
def double(state, item, index):
    note(item)
    return {"double": item * 2}


@queuety.handler
def total(state, outputs):
    note("total")
    return {"total": sum(output["double"] for output in outputs if output)}


@queuety.handler
def below_three(state):
    note("below_three")
    return state["n"] < 3


@queuety.handler
def on_item(state):
    note(state["item"])
    return {"seen": state["item"]}


@queuety.handler
def spend(state):
    note("spend")
    queuety.current().spend(state["units"])


@queuety.handler
def undo(state):
    note(("undo", *sorted(state)))


@queuety.handler
def hook(state):
    note("hook")
