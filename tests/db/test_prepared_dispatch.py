"""On PostgreSQL a run of dispatches is prepared. Nobody must be able to tell but by the speed."""

import contextlib

import pytest
from django.db import OperationalError, connection, transaction

import queuety
from queuety import db
from queuety.db.postgresql import FEW_INSERTS
from queuety.testing import drain
from tests.testapp.jobs import echo

pytestmark = pytest.mark.vendor("postgresql")


@pytest.fixture(autouse=True)
def _after_a_run(transactional_db):
    connection.close()
    connection.ensure_connection()
    for _ in range(FEW_INSERTS):
        echo.dispatch()
    assert runs_prepared() == 0
    for _ in range(2):
        echo.dispatch()
    assert runs_prepared() == 1
    yield
    connection.close()


def runs_prepared():
    ((runs,),) = db.dialect().fetch("SELECT SUM(generic_plans + custom_plans) FROM pg_prepared_statements")
    return runs or 0


def test_arguments_stay_as_they_were_given():
    value = "'); %s $1 \\ é \0 \ud800"
    job = echo.dispatch(value)
    assert runs_prepared() == 2
    drain()
    assert queuety.job_status(job).result == value


def test_a_deallocated_statement_fails_no_dispatch_and_no_transaction():
    before = queuety.stats()["pending"]
    db.dialect().execute("DEALLOCATE ALL")
    with transaction.atomic():
        echo.dispatch()
    echo.dispatch()
    assert queuety.stats()["pending"] == before + 2


def test_a_dispatch_is_still_rolled_back_with_its_caller():
    before = queuety.stats()
    with contextlib.suppress(KeyError), transaction.atomic():
        echo.dispatch()
        raise KeyError
    assert queuety.stats() == before


def test_a_project_that_counts_queries_sees_it(django_assert_max_num_queries):
    with django_assert_max_num_queries(2) as seen:
        echo.dispatch()
    assert seen[0]["sql"].startswith("INSERT INTO queuety_job")


def test_a_lost_connection_raises_djangos_error_and_is_then_replaced():
    with contextlib.closing(connection.copy()) as other, other.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(%s, 5000)", [connection.connection.info.backend_pid])
    with pytest.raises(OperationalError):
        echo.dispatch()
    connection.close_if_unusable_or_obsolete()
    assert queuety.job_status(echo.dispatch()).status == "pending"
