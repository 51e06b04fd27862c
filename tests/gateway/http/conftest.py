import pytest

from tests.support.api_client import Api


@pytest.fixture
def api(user, served):
    """Makes callers: `api(*options of `tokens create`, name=another principal)`."""
    made = []

    def make(*options, name=None):
        made.append(Api(served.url, user.json("tokens", "create", *options, name=name)["token"]))
        return made[-1]

    yield make
    for each in made:
        each.close()
