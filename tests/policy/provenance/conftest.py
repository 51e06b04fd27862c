import pytest

from tests.tools.web.site import Site


@pytest.fixture
def site():
    with Site() as server:
        yield server
