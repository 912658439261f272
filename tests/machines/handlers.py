import queuety
from queuety.testing import drain
from tests.support import journal

status = queuety.machine_status
send = queuety.machine_event


@queuety.handler(cost_units=3, max_attempts=1)
def plan(state, event, payload):
    journal.note("plan", trigger=event, payload=payload, machine=queuety.current().machine_id)
    if state.get("latch"):
        journal.wait_for(state["latch"])
    if state.get("broken") and not journal.entries("mended"):
        raise ValueError("The model is down.")
    return {"plans": state.get("plans", 0) + 1, "_event": "planned", "_event_payload": {"by": "planner"}}


@queuety.handler
def is_editor(state, event, payload):
    return payload.get("role") == "editor"


@queuety.handler
def echo(state, event, payload):
    journal.note("echo")
    return state["output"]


@queuety.handler
def spender(state, event, payload):
    journal.note("spender")
    queuety.current().spend(state["units"])


session = (
    queuety.machine("session")
    .state("awaiting_user")
    .on("user_message", "planning")
    .state("planning")
    .action(plan)
    .on("planned", "awaiting_review")
    .state("awaiting_review")
    .on("approve", "done", guard=is_editor)
    .on("reject", "awaiting_user")
    .state("done", terminal="completed")
)
blank = queuety.machine("m")


def planning(machine=session, **state):
    machine_id = machine.dispatch(state)
    send(machine_id, "user_message")
    return machine_id


def settled(machine_id):
    drain()
    return status(machine_id)


def retried(machine_id, **limits):
    if limits:
        queuety.set_machine_budget(machine_id, **limits)
    queuety.retry_machine(machine_id)
    return settled(machine_id)


def events(machine_id):
    return [entry.event for entry in queuety.machine_timeline(machine_id)]
