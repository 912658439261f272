import pytest


@pytest.fixture(autouse=True)
def _forget_handlers(own_registrations):
    pass
