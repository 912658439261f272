"""A small research product. The names are what the screenshots show."""

import queuety


@queuety.handler(name="research.plan")
def plan(state):
    queuety.current().put_artifact(state.get("artifact", "outline.md"), "# Outline")
    return {"sources": state.get("sources", ["pricing", "reviews", "filings", "patents"])}


@queuety.handler(name="research.read", queue="providers", concurrency_group="openai", cost_units=5)
def read(state, item, index):
    if item == state.get("unreadable"):
        raise queuety.Fail(state.get("error", "The provider refused the document."))
    return {"finding": f"Notes on {item}"}


@queuety.handler(name="research.investigate", cost_units=3)
def investigate(state):
    return {"finding": state["agent_task"]}


@queuety.handler(name="research.write_brief", cost_units=12)
def write_brief(state):
    return {"brief": "Prices rise, and reviews hold."}


@queuety.handler(name="research.publish")
def publish(state):
    return {"published": True}


@queuety.handler(name="chat.answer", cost_units=3, max_attempts=1)
def answer(state, event, payload):
    return {"_event": "answered"}


@queuety.handler(name="reports.send", backoff=[600])
def send(report, error=None):
    if error:
        raise ValueError(error)
    return {"sent": report}


def research(name="research_run"):
    return (
        queuety.workflow(name)
        .version("research.v2")
        .max_transitions(20)
        .max_for_each_items(12)
        .max_state_bytes(32768)
        .max_cost_units(40)
        .then(plan)
        .for_each("sources", read, "findings")
        .then(write_brief)
    )


def chat(name="support_chat", event="user_message"):
    return (
        queuety.machine(name)
        .version("v1")
        .max_cost_units(10)
        .state("awaiting_user")
        .on(event, "answering")
        .on("close", "done")
        .state("answering")
        .action(answer)
        .on("answered", "awaiting_user")
        .state("done", terminal="completed")
    )
