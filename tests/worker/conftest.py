import pytest

from tests.worker.support import Container


@pytest.fixture
def container(tmp_path):
    return Container(tmp_path / "root")
