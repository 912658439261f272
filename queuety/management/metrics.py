"""What handlers take in time and memory."""

from django.core.management.base import CommandError

from queuety.admission.profiles import window_seconds
from queuety.management import reading
from queuety.management.output import Output, span
from queuety.management.subcommands import Argument, flag, subcommand
from queuety.reports import profiles


@subcommand(
    "metrics",
    Argument(
        "--window",
        "Such as 15m or 1d. Default: QUEUETY_RESOURCE_PROFILE_WINDOW_MINUTES.",
        reading.duration,
        metavar="TIME",
    ),
    flag("--prometheus", "Print all the Prometheus metrics instead."),
)
def metrics(out: Output, *, window: float | None, prometheus: bool) -> None:
    """Show each handler's attempts, error rate, duration and memory need."""
    if prometheus:
        if out.as_json or window is not None:
            raise CommandError("--prometheus takes neither --json nor --window.", returncode=2)
        return _prometheus(out)
    seconds = window_seconds() if window is None else window
    found = {name: tally.profile() for name, tally in profiles.recent(seconds).items()}
    out.data([{"handler": name, **vars(profile)} for name, profile in found.items()])
    out.table(
        ("HANDLER", ">ATTEMPTS", ">FAILED", ">AVERAGE", ">P95", ">MEMORY"),
        (
            (
                name,
                f"{each.sample_count:,}",
                f"{each.error_rate:.1%}",
                span(each.avg_duration_ms / 1000),
                span(each.p95_duration_ms / 1000),
                f"{each.memory_need_mb:,.0f} MB",
            )
            for name, each in found.items()
        ),
        empty=f"No job has run in the last {span(seconds)}.",
    )


def _prometheus(out: Output) -> None:
    try:
        from queuety.metrics.views import exposition
    except ImportError as error:
        raise CommandError(str(error)) from None
    text = exposition()[0].decode()
    out.stdout.write(text)
    if "queuety_up 0.0" in text.splitlines():
        raise CommandError("The database could not be read, so only queuety_up was printed.")
