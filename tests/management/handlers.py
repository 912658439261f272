import queuety

NASTY = "\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e"


@queuety.handler(max_attempts=1)
def broken(text="no such report"):
    raise ValueError(text)


@queuety.handler(cost_units=5)
def plan(state):
    queuety.current().put_artifact("notes", state.get("notes", "one\ntwo"))
    queuety.current().put_artifact("image", b"\x00\xff")
    return {"planned": True}


research = queuety.workflow("research").version("v2").then(plan).wait_for_decision().then(plan, "again")
