"""Keeps every test away from the user's keys and home, and provides real services.

The `user` fixture runs commands in the test's own process, on a shared worker. A `quick_home` has a
worker of its own, and a `home` also has its own Temporal server, which takes about two seconds of
CPU to start.

A home's commands, supervisor, worker and gateway are forks of a process that has done the imports.
Set `home.cold = True` to start new interpreters, for a test that is about start-up, a parent
process, or a command line or environment in `/proc`. Homes have no command server, unless they set
`PERDURE_COMMAND_SERVER=on`. A new SQLite store is a copy of a migrated one, except in a cold start.
"""

import gc
import os
import re
from itertools import count
from uuid import uuid4

import pytest

from perdure.config.settings import Settings
from perdure.service import conda
from perdure.service.temporal import server
from tests.support import forking, statement_cache, store_template
from tests.support.home import Home, temporal_server

pytest_plugins = [
    "tests.support.user",
    "tests.support.conversations",
    "tests.support.http_server",
    "tests.support.notifications",
]

_OUTSIDE = re.compile(
    r"(TEMPORAL|PERDURE|OPENAI|ANTHROPIC|OLLAMA|AZURE_OPENAI|OTEL)_.*"
    r"|.*_(API_KEY|BASE_URL|TOKEN|PROXY)|AWS_(.*KEY.*|PROFILE)|FORCE_COLOR",
    re.IGNORECASE,
)
_KEPT = ("PERDURE_CACHE", "PERDURE_TEMPORAL_BIN")
_HOME_NUMBERS = count()
_HOMES = pytest.StashKey[list]()

forking.use_for_services()


@pytest.fixture(scope="session", autouse=True)
def _clean_environment(tmp_path_factory):
    """For the whole session, so that fixtures of any scope are covered."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if _OUTSIDE.fullmatch(name) and name not in _KEPT:
                patch.delenv(name)
        patch.setenv("PERDURE_HOME", str(tmp_path_factory.mktemp("session-home")))
        # Each home would spend seconds on its imports. `forking.py` does that once for them all.
        patch.setenv("PERDURE_COMMAND_SERVER", "off")
        # Pinned here, because a test that changes HOME would look in an empty cache.
        patch.setenv("PERDURE_CACHE", str(conda.cache_folder(Settings())))
        yield


@pytest.fixture(scope="session", autouse=True)
def _quicker_stores():
    with statement_cache.shared(), store_template.copied():
        yield


@pytest.fixture(scope="session", autouse=True)
def _slower_polling():
    """For clients in this process, whose polling takes the CPU from the workers they wait for."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("perdure.client.sessions.conversations._BUSY_POLL", 0.08)
        patch.setattr("perdure.client.runs.resource._POLL_SECONDS", 0.2)
        yield


@pytest.fixture(autouse=True)
def _scratch_home(_clean_environment, tmp_path_factory, monkeypatch):
    # pytest would find the next number by listing the thousands of folders that it has made.
    folder = tmp_path_factory.mktemp(f"home-{next(_HOME_NUMBERS)}", numbered=False)
    monkeypatch.setenv("PERDURE_HOME", str(folder))


@pytest.fixture(scope="session")
def _temporal_fetched(_clean_environment):
    fetched = conda.prefix_of(server.PACKAGE, conda.cache_folder(Settings())) / "bin" / "temporal"
    if not (fetched.exists() or os.environ.get("PERDURE_TEMPORAL_BIN")):
        pytest.fail("The tests download nothing. Run ./scripts/test once, to fetch Temporal.")


@pytest.fixture(scope="session")
def temporal_address(_temporal_fetched, tmp_path_factory):
    """One real server for each pytest process, with Perdure's search attributes."""
    with temporal_server(tmp_path_factory.mktemp("temporal")) as address:
        yield address


@pytest.fixture
def make_home(_temporal_fetched, _scratch_home, request, tmp_path_factory):
    """Makes homes that are cleaned up after the test: `make_home(root=None, **env)`."""
    homes = request.node.stash.setdefault(_HOMES, [])

    def make(root=None, **env):
        homes.append(Home(root or tmp_path_factory.mktemp("perdure"), **env))
        return homes[-1]

    yield make
    for each in homes:
        each.close()


@pytest.fixture
def home(make_home):
    """A fresh home. The first command that needs them starts its own server and worker."""
    return make_home()


@pytest.fixture
def quick_home(make_home, temporal_address):
    """A fresh home with a worker of its own, on the shared server."""
    return make_home(TEMPORAL_ADDRESS=temporal_address)


@pytest.fixture(scope="session")
def postgres(_clean_environment):
    """One real server for each pytest process. A test that uses it is marked `peers`."""
    from tests.support.postgres import postgres_server

    with postgres_server() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.peers)])
def store_settings(request, _scratch_home):
    """Settings that name an empty database, once of each kind."""
    environ = {"PERDURE_HOME": os.environ["PERDURE_HOME"]}
    if request.param == "sqlite":
        yield Settings(environ)
    else:
        postgres = request.getfixturevalue("postgres")
        migrated = "store" in request.fixturenames
        template = request.getfixturevalue("_migrated_postgres") if migrated else "template1"
        with postgres.database(template) as name:
            if migrated:
                postgres.execute(f"UPDATE identity SET uuid = '{uuid4()}'", name)
            yield Settings({**environ, "PERDURE_DATABASE_URL": postgres.url(name)})


@pytest.fixture(scope="session")
def _migrated_postgres(postgres, tmp_path_factory):
    """The name of an empty PostgreSQL store. A copy of it is quicker than the migrations."""
    from perdure.store.database import Store

    with postgres.database() as name:
        environ = {"PERDURE_HOME": str(tmp_path_factory.mktemp("migrated"))}
        Store.open(Settings(environ | {"PERDURE_DATABASE_URL": postgres.url(name)})).close()
        yield name


@pytest.fixture
def store(store_settings):
    from perdure.store.database import Store

    opened = Store.open(store_settings)
    yield opened
    opened.close()


@pytest.fixture
def books(store, store_settings, tmp_path):
    """Starts runs in the store, and takes their calls through the gate."""
    from tests.support.books import Books

    return Books(store, store_settings, tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests stay until the end, so the collector need not walk them again and again."""
    gc.set_threshold(20_000)
    try:
        return (yield)
    finally:
        gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "_temporal_fetched" in item.fixturenames:
            item.add_marker(pytest.mark.temporal)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for each in item.stash.get(_HOMES, []):
            report.sections.append((f"Service logs of {each.path}", each.logs()))
    return report
