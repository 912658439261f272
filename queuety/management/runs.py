"""What the subcommands of workflows, machines and batches share."""

from collections.abc import Collection, Mapping
from typing import Any

from queuety import db
from queuety.budgets import USES
from queuety.management import reading
from queuety.management.output import Output
from queuety.management.subcommands import Argument
from queuety.text import checked_name

NAME = Argument("--name", "Only those of this name.")
DATA = Argument("data", reading.JSON_HELP, reading.json_value, nargs="?", metavar="JSON")


def status_filter(statuses: Collection[str]) -> Argument:
    return Argument("--status", f"One of {', '.join(statuses)}.", reading.one_of(statuses))


def newest(rows: Any, status: str | None, name: str | None, limit: int) -> tuple[list[Any], bool]:
    """And whether there are more."""
    if status is not None:
        rows = rows.with_status(status)
    if name is not None:
        rows = rows.filter(name=checked_name(name, "--name"))
    found: list[Any] = db.patient(list)(rows.order_by("-id")[: limit + 1])
    return found[:limit], len(found) > limit


def show_budget(out: Output, budget: Mapping[str, int]) -> None:
    out.table(
        ("BUDGET", ">USED", ">LIMIT"),
        (
            (limit, budget.get(used or "", "-"), budget.get(limit, "-"))
            for limit, used in USES.items()
            if limit in budget or used in budget
        ),
    )


def cost(budget: Mapping[str, int]) -> str:
    return f"{budget['cost_units']} / {budget.get('max_cost_units', '-')}"
