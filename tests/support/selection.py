"""A pytest plugin: tests that do not apply to this database are deselected, and in CI a skip is a failure."""

import os

import pytest
from django.db import connection


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "vendor(*names): applies only where DATABASE_URL is one of sqlite, postgresql, mysql"
    )


def pytest_collection_modifyitems(config, items):
    foreign = [item for item in items if not _applies(item)]
    if foreign:
        config.hook.pytest_deselected(items=foreign)
        items[:] = filter(_applies, items)


def _applies(item):
    for marker in item.iter_markers("vendor"):
        if not marker.args or set(marker.args) - {"sqlite", "postgresql", "mysql"}:
            raise pytest.UsageError(f"{item.nodeid}: vendor() takes sqlite, postgresql and mysql.")
        if connection.vendor not in marker.args:
            return False
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _unskipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _unskipped((yield))


def _unskipped(report):
    if os.environ.get("CI") == "true" and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"In CI a skip is a failure. {report.longrepr[2]}"
    return report
