import pytest

from tests.workflows import handlers


@pytest.fixture(autouse=True)
def _fresh_handlers():
    handlers.calls.clear()
    handlers.broken.clear()
