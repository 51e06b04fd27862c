import pytest

from tests.agent.skills.shelf import Shelf


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path.resolve())
