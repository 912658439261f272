import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from queuety import db
from queuety.reports.throughput import last_day, last_hour
from tests.factories import TelemetryFactory, ago

pytestmark = pytest.mark.django_db


@pytest.mark.parametrize("use_tz", [True, False])
def test_attempts_fall_into_the_period_in_which_they_were_recorded(use_tz, settings):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, "Asia/Kolkata"
    TelemetryFactory(recorded_at=ago(600), runs=10, errors=2)
    TelemetryFactory(recorded_at=ago(600), runs=1, handler="other")
    TelemetryFactory(recorded_at=ago(7200), runs=100, errors=20)
    TelemetryFactory(recorded_at=ago(90_000), runs=1000)
    hour, day = last_hour(), last_day()
    assert (hour.attempts, hour.failures, day.attempts, day.failures) == (11, 2, 111, 22)
    assert [n for n, period in enumerate(hour.periods) if period.attempts] in ([48], [49])
    assert last_hour("other").attempts == 1


def test_the_day_is_summed_from_an_index_without_reading_the_rows():
    TelemetryFactory(recorded_at=ago(600))
    with CaptureQueriesContext(connection) as queries:
        last_day()
    if connection.vendor == "postgresql":
        db.dialect().execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off")
    plan = str(db.dialect().fetch(f"{connection.ops.explain_query_prefix()} {queries[-1]['sql']}"))
    assert "queuety_telemetry_totals" in plan
    assert any(words in plan.lower() for words in ("covering index", "index only scan", "using index'"))
