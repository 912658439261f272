"""Values to text and back, the same on every database.

The text is compact JSON. What JSON lacks is written as ``{"$q": [kind, data]}``; a dict that could be
mistaken for that, or whose keys no database could store, is written as tagged pairs.
"""

import datetime as dt
import enum
import json
import math
import re
import uuid
import zoneinfo
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from typing import Any

from django.db.models import Model
from django.utils.functional import LazyObject, Promise

from queuety.conf import settings
from queuety.exceptions import InvalidPayload
from queuety.text import brief

MAX_DEPTH = 64
TAG = "$q"

_SURROGATE = re.compile("[\ud800-\udfff]")
# Python refuses to convert longer integers to and from text.
_HUGE = 10**4000
_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode
_load_plain = json.JSONDecoder().raw_decode


class _Refused(Exception):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str | int] = []


def encode(value: Any, what: str = "value", *, limit: int | None = None) -> str:
    """The stored text. `what` names the value in errors; `limit` saves looking the setting up."""
    return _within_limit(_dump(to_json(value, what)), what, limit)


def encode_call(args: tuple[Any, ...], kwargs: Mapping[str, Any], limit: int | None = None) -> str:
    """A job's payload: ``[args, kwargs]``, where each argument may nest as deeply as any value."""
    tree: list[Any] = [to_json(args, "args", depth=-1) if args else [], to_json(kwargs, "kwargs", depth=-1)]
    return _within_limit(_dump(tree), "the arguments", limit)


def decode(text: str) -> Any:
    if '{"$q":' in text:
        return json.loads(text, object_hook=_untagged)
    return _load_plain(text)[0]


def canonical(value: Any) -> str:
    """Text that is equal for equal values, whatever the order of their keys."""
    text = json.dumps(to_json(value, depth=-2), sort_keys=True, separators=(",", ":"))
    if '{"$q":["dict",' in text:
        return json.dumps(json.loads(text, object_hook=_with_sorted_pairs), separators=(",", ":"))
    return text


def _with_sorted_pairs(mapping: dict[str, Any]) -> dict[str, Any]:
    if TAG in mapping and mapping[TAG][0] == "dict":
        mapping[TAG][1].sort(key=lambda pair: str(pair[0]))
    return mapping


def size(text: str) -> int:
    """The UTF-8 length of encoded text."""
    return len(text) if text.isascii() else len(text.encode())


def to_json(value: Any, what: str = "value", *, depth: int = 0) -> Any:
    """The value as plain JSON types, with tags for the rest."""
    try:
        return _tagged(value, depth)
    except _Refused as refusal:
        steps = refusal.path[::-1]
        place = what + "".join(f"[{brief(step)}]" for step in steps[:8]) + "…" * (len(steps) > 8)
        raise InvalidPayload(f"{place} {refusal.problem}") from None


def from_json(tree: Any) -> Any:
    """The reverse of to_json, for trees from outside too."""
    try:
        return decode(json.dumps(tree, separators=(",", ":")))
    except (ValueError, TypeError, AttributeError, LookupError, ArithmeticError, RecursionError) as error:
        raise InvalidPayload(f"A stored value is damaged: {error!r}.") from None


def _within_limit(text: str, what: str, limit: int | None) -> str:
    limit = limit or settings.MAX_PAYLOAD_BYTES
    if size(text) > limit:
        raise InvalidPayload(
            f"The size of {what} is {size(text):,} bytes, over QUEUETY_MAX_PAYLOAD_BYTES ({limit:,}). "
            "Store the data elsewhere and pass its id or path."
        )
    return text


def _tagged(value: Any, depth: int) -> Any:
    kind = type(value)
    if kind is str:
        if value.isascii() or not _SURROGATE.search(value):
            return value
        return {TAG: ["text", value.encode(errors="surrogatepass").hex()]}
    if kind is int:
        if abs(value) >= _HUGE:
            raise _Refused("is an integer of over 4,000 digits. Pass it as a string.")
        return value
    if value is None or kind is bool:
        return value
    if kind is float:
        if not math.isfinite(value):
            raise _Refused(f"is {value}, which JSON cannot hold. Use None or a string.")
        return value
    if isinstance(value, dict | list | tuple):
        if depth >= MAX_DEPTH:
            raise _Refused(f"is nested deeper than {MAX_DEPTH} levels, or contains itself. Flatten it.")
        return _tagged_dict(value, depth + 1) if isinstance(value, dict) else _tagged_list(value, depth + 1)
    return _tagged_object(value, depth)


def _tagged_list(items: list[Any] | tuple[Any, ...], depth: int) -> list[Any]:
    result = []
    try:
        for item in items:
            result.append(_tagged(item, depth))
    except _Refused as refusal:
        refusal.path.append(len(result))
        raise
    return result


def _tagged_dict(mapping: dict[Any, Any], depth: int) -> dict[str, Any]:
    result = {}
    plain = TAG not in mapping
    for key, item in mapping.items():
        if type(key) is not str:
            if not isinstance(key, str | Promise):
                raise _Refused(f"has the key {brief(key)}, which is not a string. Convert it with str().")
            key = str.__str__(key) if isinstance(key, str) else str(key)
        if not key.isascii() and _SURROGATE.search(key):
            plain = False
        try:
            result[key] = _tagged(item, depth)
        except _Refused as refusal:
            refusal.path.append(key)
            raise
    return result if plain else {TAG: ["dict", [[_tagged(key, depth), item] for key, item in result.items()]]}


def _tagged_object(value: Any, depth: int) -> Any:
    match value:
        case enum.Enum() if isinstance(value, str | int | float | dt.date | dt.time | Decimal | uuid.UUID):
            return _tagged(value.value, depth)
        case Promise() | LazyObject() if isinstance(value, Promise | str):
            return _tagged(str(value), depth)
        case str():
            return _tagged(str.__str__(value), depth)
        case int():
            return _tagged(int(value), depth)
        case float():
            return _tagged(float(value), depth)
        case uuid.UUID():
            return {TAG: ["uuid", str(value)]}
        case Decimal() if value.is_finite():
            return {TAG: ["decimal", str(value)]}
        case Decimal():
            raise _Refused(f"is {value}, which is not a number. Use None or a string.")
        case dt.datetime() | dt.time():
            kind = "time" if isinstance(value, dt.time) else "datetime"
            return {TAG: [kind, [value.isoformat(), getattr(value.tzinfo, "key", None), value.fold]]}
        case dt.date():
            return {TAG: ["date", value.isoformat()]}
        case dt.timedelta():
            return {TAG: ["timedelta", [value.days, value.seconds, value.microseconds]]}
        case Model():
            remedy = "Pass its primary key and load it in the handler."
        case bytes() | bytearray() | memoryview():
            remedy = "Decode it, or pass it as base64 text."
        case Mapping():
            remedy = "Pass a dict."
        case Iterable():
            remedy = "Pass a list."
        case _:
            remedy = "Pass JSON values, UUID, Decimal, datetime, date, time or timedelta."
    raise _Refused(f"is of type {value.__class__.__name__}, which cannot be stored. {remedy}")


def _zoned(kind: type[dt.datetime | dt.time], data: list[Any]) -> dt.datetime | dt.time:
    text, zone, fold = data
    value = kind.fromisoformat(text).replace(fold=fold)
    return value.replace(tzinfo=zoneinfo.ZoneInfo(zone)) if zone else value


_READERS: dict[str, Callable[[Any], Any]] = {
    "text": lambda data: bytes.fromhex(data).decode(errors="surrogatepass"),
    "dict": dict,
    "uuid": uuid.UUID,
    "decimal": Decimal,
    "datetime": lambda data: _zoned(dt.datetime, data),
    "date": dt.date.fromisoformat,
    "time": lambda data: _zoned(dt.time, data),
    "timedelta": lambda data: dt.timedelta(*data),
}


def _untagged(mapping: dict[str, Any]) -> Any:
    if TAG not in mapping:
        return mapping
    kind, data = mapping[TAG]
    return _READERS[kind](data)
