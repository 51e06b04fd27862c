"""The tests of this folder share one service and one Chromium, and so one pytest process.

Playwright holds the thread's event loop meanwhile. So they cannot be `async`, and they call
`asyncio.run` through `person.aside`. `user` does that by itself.
"""

from functools import partial
from pathlib import Path

import pytest

from perdure.config.settings import Settings
from perdure.tools.browser import program
from tests.gateway.web.visitor import link_for
from tests.peers.web.person import DESKTOP, Person, aside


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.peers)
            item.add_marker(pytest.mark.xdist_group("web"))
    return (yield)


@pytest.fixture(scope="package")
def chromium(shared_home):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program.find(Settings()))


@pytest.fixture
def user(user):
    user.cli = partial(aside, user.cli)
    return user


@pytest.fixture
def visit(chromium, served):
    """Signs people in: `visit(name, size=PHONE, script=True, url=served.url)`."""
    people = []

    def sign_in(name, url=served.url, **options):
        people.append(person := Person(chromium, url, name, **options))
        if name:
            person.go(aside(link_for, served, name).removeprefix(served.url))
            person.press("button", "Sign in")
            person.page.wait_for_url(f"{url}/inbox")
        return person

    yield sign_in
    for person in people:
        person.context.close()
    assert [each for person in people for each in person.complaints] == []


@pytest.fixture
def me(visit, user):
    """`user`, on a phone."""
    return visit(user.name)


@pytest.fixture
def sam(visit, user):
    """Another principal, at a desktop."""
    return visit(f"sam-{user.name}", size=DESKTOP)
