import json
from types import SimpleNamespace

import pytest

from perdure.core.ids import OWNER
from tests.extras.skill_search.index_server import serving
from tests.support.home import Home
from tests.support.user import User


@pytest.fixture
def site():
    with serving() as running:
        yield running


@pytest.fixture
def other_site():
    with serving() as running:
        yield running


@pytest.fixture
def owner(tmp_path, site):
    """The owner of a home with no service, whose only index is `site`."""
    home = Home(tmp_path.resolve())
    home.path.mkdir(mode=0o700)
    (home.path / "config.yaml").write_text(json.dumps({"skills": {"indexes": [site.url]}}))
    user = User(home, home.work, SimpleNamespace(env=dict))
    user.name, user.skills = OWNER, home.path / "skills"
    yield user
    home.close()
