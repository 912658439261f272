"""What the demo prints while it follows a run."""

import itertools
import json
import os
import shlex
import sys
from typing import Any

from django.core.management import CommandError
from django.urls import reverse

import queuety
from example_project.research.brief import printable
from example_project.research.pool import Pool
from example_project.research.workflows import CALL_COST

MANAGE = shlex.join([min(sys.executable, os.path.relpath(sys.executable), key=len), sys.argv[0]])


def say(text: str) -> None:
    lines = "\n".join(map(printable, text.split("\n")))
    print(lines.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)


def heading(text: str) -> None:
    say(f"\n== {printable(text)} ==")


def follow(run_id: int, pool: Pool) -> queuety.WorkflowStatus:
    """Tells the run's timeline as it grows, and returns the run once it has completed."""
    told = 0
    while True:
        pool.let_work()
        for entry in queuety.workflow_timeline(run_id)[told:]:
            told += 1
            match entry.event, entry.step:
                case "step_completed", "start_agents":
                    show_reading(queuety.workflow_state_at(run_id, "start_agents"), pool)
                case "step_completed", "write_brief":
                    heading("Brief")
                    say(queuety.workflow_state_at(run_id, "write_brief")["brief"])
                case "step_started", "review":
                    ask_for_review(run_id)
                case "approved" | "rejected", _:
                    say(f"\nThe brief was {entry.event}.")
                case "failed" | "cancelled", _:
                    raise CommandError(f"Run {run_id}: {entry.error or 'It was cancelled.'}")
                case "completed", _:
                    return queuety.workflow_status(run_id)


def show_reading(state: dict[str, Any], pool: Pool) -> None:
    agent_ids = state["agent_workflow_ids"]
    calls = sum(len(part["batches"]) for part in state["parts"])
    say(state["survey"])
    say(f"Specialist runs: {len(agent_ids)}. Provider calls: {calls}, at {CALL_COST} cost units each.")
    say("The provider ranks text locally, with BM25. A call to a model would go there.")
    shown = 0
    while True:
        agents = [queuety.workflow_status(agent_id) for agent_id in agent_ids]
        done = sum(agent.budget["cost_units"] for agent in agents) // CALL_COST
        if 4 * done // calls > 4 * shown // calls:
            say(f"  [{'#' * (24 * done // calls):<24}] {done}/{calls} calls, {pool.sizes()[-1]} workers")
            shown = done
        if all(agent.finished_at for agent in agents):
            return
        pool.let_work()


def ask_for_review(run_id: int) -> None:
    heading("Review")
    say("The run now waits for a decision, and holds no worker. In another terminal, or in the admin:")
    say(f"  {MANAGE} queuety workflow approve {run_id}")
    say(f"  {MANAGE} queuety workflow reject {run_id}   # for the next best passages")
    say(f"""  {MANAGE} queuety workflow reject {run_id} '{{"question": "Another question?"}}'""")


def show_resources(run: queuety.WorkflowStatus, pool: Pool) -> None:
    spans = [span for agent in run.state["agent_results"].values() for span in agent["spans"]]
    changes = sorted(change for began, ended in spans for change in ((began, CALL_COST), (ended, -CALL_COST)))
    peak = max(itertools.accumulate(units for _, units in changes))
    budget = next(limit.budget for limit in queuety.capacity() if limit.name == "provider")
    heading("Resources")
    say(f"Pool size: {' -> '.join(map(str, pool.sizes()))} workers")
    say(f"Highest provider cost at once, as the handlers saw it: {peak} units, under a budget of {budget}")
    say(f"Budget of run {run.id}: {json.dumps(run.budget, indent=2)}")


def show_next_steps(run_id: int) -> None:
    heading("Next")
    say(f'Ask your own question:\n  {MANAGE} demo FOLDER --question "TEXT"')
    say(f"See this run in the admin:\n  {MANAGE} createsuperuser\n  {MANAGE} runserver")
    say(f"  then open http://127.0.0.1:8000{reverse('admin:queuety_workflow_change', args=[run_id])}")
