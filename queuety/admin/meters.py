"""A run's or machine's budgets, each as used against its limit."""

import json
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext_lazy as _

from queuety import budgets, tables
from queuety.machines import control

LABELS = {
    "max_cost_units": _("Cost"),
    "max_tree_cost_units": _("Cost with all descendants"),
    "max_transitions": _("Transitions"),
    "max_started_workflows": _("Workflows started"),
    "max_state_bytes": _("State size in bytes"),
    "max_for_each_items": _("Items in one fan-out"),
}


@dataclass(frozen=True)
class Meter:
    name: str
    label: Any
    used: int | None  # None where the limit is checked as it happens, and nothing is counted
    reserved: int
    limit: int | None
    needed: int | None  # set if this budget stopped it


def names_for(item: Any) -> list[str]:
    return [name for name in LABELS if isinstance(item, tables.Workflow) or name in control.BUDGETS]


def breach_of(item: Any) -> tuple[str, int, int] | None:
    """Its own. An error may also quote the breach of a child, or of an ancestor's tree budget."""
    breach = budgets.breach_in(item.error) if item.status == "failed" else None
    return breach if breach and breach[0] in json.loads(item.limits) else None


def meters(item: Any, budget: dict[str, int], items: int | None = None) -> list[Meter]:
    """`budget` is the public dict, and `items` the size of the latest fan-out."""
    breach = breach_of(item)
    reserved = {
        "max_cost_units": item.reserved_units,
        "max_tree_cost_units": getattr(item, "tree_reserved_units", 0),
    }
    found = []
    for name in names_for(item):
        used = budget.get(key) if (key := budgets.USES[name]) else items
        if name in budget or (key and used) or name == "max_cost_units":
            needed = breach[2] if breach and breach[0] == name else None
            found.append(Meter(name, LABELS[name], used, reserved.get(name, 0), budget.get(name), needed))
    return found
