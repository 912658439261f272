"""Turn a setting, as Python or as typed in a .env file, into its value. Each raises ValueError."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any

from queuety.text import checked_name

BACKOFF_KINDS = ("exponential", "linear", "fixed")
TRUE_WORDS = ("true", "t", "yes", "y", "on", "1")
FALSE_WORDS = ("false", "f", "no", "n", "off", "0")


def unwrapped(text: str) -> str:
    """Drops the spaces, line ends, trailing comment and quotes that .env readers leave on a value."""
    quoted = re.fullmatch(r"""\s*(["'])(.*)\1\s*(?:#[^"']*)?""", text, re.DOTALL)
    if quoted and (quoted[1] not in quoted[2] or quoted[2].lstrip().startswith(("{", "["))):
        return quoted[2].strip()
    return re.sub(r"""\s+#[^"'\n]*$""", "", text.strip())


def boolean(value: Any) -> bool:
    word = str(value).lower()
    if word not in TRUE_WORDS + FALSE_WORDS:
        raise ValueError("use true or false")
    return word in TRUE_WORDS


def number(unit: str, *, minimum: float = 0, above: bool = False) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        if isinstance(value, timedelta) and unit == "seconds":
            value = value.total_seconds()
        try:
            result = float(str(value))
        except ValueError:
            raise ValueError(f"give a plain number of {unit}, with no unit or thousands separator") from None
        if not math.isfinite(result) or result < minimum or (above and result == minimum):
            raise ValueError(f"give a number of {unit} {'above' if above else 'of at least'} {minimum:g}")
        return result

    return parse


def whole(unit: str, *, minimum: int = 0, maximum: int = 2**53) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        result = number(unit, minimum=minimum)(value)
        # "1.000" is a thousand in much of the world.
        if not result.is_integer() or re.search(r"\.\d{3}$", str(value)):
            raise ValueError(f"give a whole number of {unit}, with no thousands separator")
        if result > maximum:
            raise ValueError(f"give at most {maximum:,} {unit}")
        return int(result)

    return parse


def name(value: Any) -> str:
    return checked_name(value, "the value")


def backoff(value: Any) -> str | list[float]:
    if isinstance(value, str) and value.lower() in BACKOFF_KINDS:
        return value.lower()
    try:
        seconds = [number("seconds")(item) for item in _items(value)]
    except ValueError:
        seconds = []
    if not seconds:
        raise ValueError("use exponential, linear, fixed, or a list of seconds such as 5,30,120")
    return seconds


def dotted_paths(value: Any) -> list[str]:
    paths = _items(value)
    for path in paths:
        if not (isinstance(path, str) and re.fullmatch(r"\w+(\.\w+)+", path)):
            raise ValueError(f"{path!r} is not a dotted path such as myapp.middleware.trace")
    return paths


def group_budgets(value: Any) -> dict[str, int]:
    budgets: dict[str, int] = {}
    for key, units in _pairs(value):
        key = checked_name(key, "a budget's name")
        if key in budgets:
            raise ValueError(f"{key!r} is given twice")
        if "*" in key[:-1]:
            raise ValueError(f"in {key!r}, * may only come last")
        try:
            budgets[key] = whole("cost units", minimum=1)(units)
        except ValueError as error:
            raise ValueError(f"for {key!r}, {error}") from None
    return budgets


def queue_budgets(value: Any) -> dict[str, int]:
    budgets = group_budgets(value)
    for key in budgets:
        if key.endswith("*"):
            raise ValueError(f"{key!r} is a pattern, and only group budgets take patterns")
    return budgets


def _items(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [unwrapped(item) for item in re.split(r"[,;\s]+", value.strip("[]()")) if item]
    if isinstance(value, list | tuple):
        return list(value)
    raise ValueError("give a list")


def _pairs(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        if value and all(isinstance(part, str) for pair in value.items() for part in pair):
            # env.dict splits only at commas and keeps spaces and quotes: read its pieces again as one text.
            pieces = unwrapped(",".join(f"{key}={units}" for key, units in value.items()))
            if not any(re.search(r"[,;=]", key) for key in value):
                return _pairs(pieces)
        return value.items()
    if not isinstance(value, str):
        raise ValueError("give a dict, or text such as providers=20,exports=8")
    if value.startswith("{"):
        try:
            return list(json.loads(value, object_pairs_hook=list))
        except json.JSONDecodeError as error:
            raise ValueError(f"it is not valid JSON: {error}") from None
    pairs = []
    for entry in re.split(r"[,;\n]", value):
        # Spaces separate entries too, but only after a value, so that a name may hold one.
        pieces = re.sub(r"(=\s*[^\s=]+)\s+(?=[^=]+=)", "\\1\n", entry.strip())
        for piece in filter(None, pieces.split("\n")):
            key, equals, units = piece.partition("=")
            if not equals:
                raise ValueError(f"{piece!r} is not name=units, as in providers=20,exports=8")
            pairs.append((unwrapped(key), unwrapped(units)))
    return pairs
