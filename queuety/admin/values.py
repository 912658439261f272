"""Stored values as text for a page. A large one is thinned out all over, so that its shape still shows."""

import itertools
import json
from dataclasses import dataclass
from typing import Any

from queuety import codec

# Characters of stored text that are shown whole, and of indented text that are shown at all.
ROOM = 12_000
LONGEST = 40_000
LEAST_ROOM = 60


@dataclass(frozen=True)
class Excerpt:
    text: str
    size: int
    is_cut: bool


def excerpt(stored: str | None) -> Excerpt | None:
    return None if stored is None else excerpt_of(codec.decode(stored), stored)


def excerpt_of(value: Any, stored: str) -> Excerpt:
    is_large = len(stored) > ROOM
    text = json.dumps(_thinned(value, ROOM) if is_large else value, indent=2, ensure_ascii=False, default=str)
    return Excerpt(_cut(text, LONGEST), codec.size(stored), is_large or len(text) > LONGEST)


def call(payload: str) -> str:
    """A job's arguments, as they were written in the dispatch."""
    args, kwargs = codec.decode(payload)
    return ", ".join([*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())])


def ends(text: str, length: int = ROOM) -> str:
    """A traceback says most at its start and its end."""
    return text if len(text) <= length else f"{text[: length // 2]}\n…\n{text[-length // 2 :]}"


def _thinned(value: Any, room: int) -> Any:
    if isinstance(value, str):
        return _cut(value, min(max(room, LEAST_ROOM), 1000))
    if not isinstance(value, list | dict):
        return value
    kept = min(len(value), max(1, room // LEAST_ROOM), 10 if isinstance(value, list) else 100)
    each, rest = room // (kept or 1), len(value) - kept
    if isinstance(value, list):
        return [_thinned(item, each) for item in value[:kept]] + [f"… +{rest}"] * bool(rest)
    items = itertools.islice(value.items(), kept)
    return {_cut(key, 255): _thinned(item, each) for key, item in items} | ({"…": f"+{rest}"} if rest else {})


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
