import pytest

from tests.admin import scene


@pytest.fixture
def it(db, own_registrations):
    return scene.build()
