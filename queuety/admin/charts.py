"""Throughput as bars."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _

from queuety import clock
from queuety.reports import throughput
from queuety.reports.throughput import Period, Throughput

LABELS = 6


@dataclass(frozen=True)
class Bar:
    period: Period
    start: datetime
    # In hundredths of the chart's height.
    height: float
    failed: float


@dataclass(frozen=True)
class Chart:
    title: Any
    unit: Any
    throughput: Throughput
    top: int
    bars: list[Bar]
    labelled: list[Bar]


def hour_and_day(handler: str | None = None) -> list[Chart]:
    return [
        _chart(_("Last hour"), _("per minute"), throughput.last_hour(handler)),
        _chart(_("Last day"), _("per half hour"), throughput.last_day(handler)),
    ]


def _chart(title: str, unit: str, found: Throughput) -> Chart:
    most = max(1, *(period.attempts for period in found.periods))
    scale = 10 ** int(math.log10(most))
    top = math.ceil(math.ceil(2 * most / scale) * scale / 2)

    def height(count: int) -> float:
        # One failure among thousands must still show.
        return max(2, round(100 * count / top, 1)) if count else 0

    bars = [
        Bar(period, clock.for_project(period.start), height(period.attempts), height(period.failures))
        for period in found.periods
    ]
    return Chart(title, unit, found, top, bars, bars[:: len(bars) // LABELS])
