from unittest import mock

import pytest

from queuety.schedules import declarations


@pytest.fixture(autouse=True)
def _no_other_schedules():
    with (
        mock.patch.dict(declarations.declared, clear=True),
        mock.patch.object(declarations, "clashes", set()),
    ):
        yield
