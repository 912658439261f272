"""When a schedule ticks."""

import functools
import itertools
import json
import re
import zoneinfo
from dataclasses import astuple, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from cronsim import CronSim, CronSimError
from django.conf import settings

from queuety.exceptions import InvalidOptions
from queuety.jobs import options
from queuety.text import brief, suggestion

SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
FIELDS_FROM_LAST = ("days", 7), ("months", 12), ("days", 31), ("hours", 24), ("minutes", 60), ("seconds", 60)
SHORTEST_INTERVAL = 0.01
ANY_MINUTE = datetime(2000, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Timing:
    """In one spelling, so that equal timings compare equal."""

    cron: str | None
    timezone: str | None
    every: float | None

    @classmethod
    def checked(cls, cron: Any, every: Any, timezone: Any) -> Self:
        if (cron is None) == (every is None):
            raise InvalidOptions("Give exactly one of cron and every.")
        zone = _zone_name(settings.TIME_ZONE if timezone is None else timezone)
        if cron is not None:
            return cls(_expression(cron), zone, None)
        if (seconds := options.seconds(every, "every")) < SHORTEST_INTERVAL:
            raise InvalidOptions(f"every must be at least {SHORTEST_INTERVAL} seconds, not {brief(every)}.")
        return cls(None, None, seconds)

    def to_text(self) -> str:
        return json.dumps(astuple(self))

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls(*json.loads(text))

    def after(self, moment: datetime, since: datetime) -> datetime:
        """The first tick later than the moment. An interval counts from `since`, so it never drifts."""
        if self.every is not None:
            interval = timedelta(seconds=self.every)
            return since + interval * ((moment - since) // interval + 1)
        assert self.cron is not None
        assert self.timezone is not None
        return _next_tick(self.cron, zoneinfo.ZoneInfo(self.timezone), moment)


def _next_tick(expression: str, zone: zoneinfo.ZoneInfo, moment: datetime) -> datetime:
    # cronsim minds clock changes only in five fields, so a field of seconds is applied here.
    fields = expression.split()
    seconds = _seconds(fields[0]) if len(fields) == 6 else [0]
    minutes = CronSim(" ".join(fields[-5:]), (moment - timedelta(minutes=1)).astimezone(zone))
    ticks = (minute.astimezone(UTC) + timedelta(seconds=second) for minute in minutes for second in seconds)
    # During a repeated hour, cronsim offers times from that hour's first pass, which are over.
    return next(tick for tick in ticks if tick > moment)


@functools.cache
def _seconds(field: str) -> list[int]:
    return sorted({tick.second for tick in itertools.islice(CronSim(f"{field} * * * * *", ANY_MINUTE), 60)})


def _expression(cron: Any) -> str:
    if not isinstance(cron, str) or len(cron) > 1000:
        raise InvalidOptions(f"cron must be a string of at most 1,000 characters, not {brief(cron)}.")
    expression = " ".join(SHORTHANDS.get(cron.strip().lower(), cron).upper().split())
    if expression.startswith("@"):
        raise InvalidOptions(f"cron {brief(cron)} is not one of {', '.join(SHORTHANDS)}.")
    try:
        next(CronSim(expression, ANY_MINUTE))
    except CronSimError as error:
        raise InvalidOptions(
            f"cron {brief(cron)} cannot be read: {str(error).lower()}. "
            "The fields are minute, hour, day of month, month and day of week."
        ) from None
    except StopIteration:
        raise InvalidOptions(f"cron {brief(cron)} matches no date.") from None
    for field, (unit, size) in zip(reversed(expression.split()), FIELDS_FROM_LAST, strict=False):
        # Cron would read "*/90" as "every hour".
        if any(int(step) > size for step in re.findall(r"/(\d+)", field)):
            raise InvalidOptions(
                f"cron {brief(cron)} cannot step over more than {size} {unit}. Give every instead."
            )
    return expression


def _zone_name(timezone: Any) -> str:
    name = str(timezone).strip()
    try:
        zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        hint = suggestion(name[:100], zoneinfo.available_timezones())
        raise InvalidOptions(f"timezone {brief(timezone)} is not the name of a time zone.{hint}") from None
    return name
