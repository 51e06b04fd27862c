import pytest

from tests.web.site import Site


@pytest.fixture
def site():
    with Site() as server:
        yield server
