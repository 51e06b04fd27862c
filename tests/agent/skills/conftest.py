import pytest

from tests.agent.skills.skill_files import Shelf


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path.resolve())
