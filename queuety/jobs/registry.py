"""The handlers that this process knows. Only what was decorated is ever run."""

import importlib
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from queuety.exceptions import InvalidOptions, QueuetyError
from queuety.text import brief, one_line

if TYPE_CHECKING:
    from queuety.jobs.handlers import Handler

handlers: dict[str, "Handler[..., Any]"] = {}
# Names that two different objects have taken, with their paths.
clashes: dict[str, set[str]] = {}
# Each may turn an imported object that another decorator has marked into a registered handler.
adapters: list[Callable[[Any], "Handler[..., Any] | None"]] = []


class UnknownHandler(QueuetyError):
    """This process has no handler of that name, or none that takes the stored arguments."""


def register(handler: "Handler[..., Any]") -> None:
    earlier = handlers.get(handler.name)
    if earlier is not None and earlier.path != handler.path:
        clashes.setdefault(handler.name, {earlier.path}).add(handler.path)
    handlers[handler.name] = handler


def handler_of(value: Any, what: str) -> "Handler[..., Any]":
    """The handler behind a decorated function or class. `what` names the value in the error."""
    found = _marked(value)
    if found is None:
        label = getattr(value, "__qualname__", None) or brief(value)
        raise InvalidOptions(
            f"{what} must be a handler, and {label} is not. Decorate it with @queuety.handler."
        )
    return found


def resolve(name: str, path: str | None = None) -> "Handler[..., Any]":
    """Imports the handler's module if it must, so never call it under a lock."""
    if name in clashes:
        raise UnknownHandler(f"Two handlers are named {name!r}: {' and '.join(sorted(clashes[name]))}.")
    if name not in handlers:
        found = _marked(_imported(path or name))
        # A handler that was given a name, or was moved and re-exported, still serves its old path.
        if found is not None and name not in handlers and path is None:
            return found
    if name not in handlers:
        raise UnknownHandler(f"No handler is named {name!r}.")
    return handlers[name]


def _marked(value: Any) -> "Handler[..., Any] | None":
    # Not inherited: a subclass of a handler is no handler until it is decorated too.
    found = getattr(value, "__dict__", {}).get("queuety_handler")
    return found or next(filter(None, (adapt(value) for adapt in adapters)), None)


def _imported(path: str) -> Any:
    parts = path.split(".")
    if parts[0] in sys.stdlib_module_names or "__main__" in parts or not all(map(str.isidentifier, parts)):
        return None
    for split in range(len(parts) - 1, 0, -1):
        module = ".".join(parts[:split])
        try:
            value: Any = importlib.import_module(module)
        except (Exception, SystemExit) as error:
            if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
                continue
            raise UnknownHandler(f"Importing {module} failed: {one_line(repr(error), 300)}") from error
        for attribute in parts[split:]:
            value = getattr(value, attribute, None)
        return value
    return None
