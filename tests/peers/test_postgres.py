"""What only PostgreSQL has. The store and ledger tests run on it too, through their fixtures."""

import socket
from contextlib import closing

import pytest

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.store import runs
from perdure.store.database import Store, StoreUnavailable
from tests.support.postgres import PASSWORD, Server

pytestmark = pytest.mark.peers

CONTRACT = """
outcome: report.md says that all is well.
model: scripted/replies.yaml
tools: [write_file]
authority: {ask: [{tool: write_file, when: {path: report.md}}]}
budget: {model_calls: 10}
verifier: [{file: report.md, contains: All is well}]
recovery: {repairs: 0}
consumer: {name: reader, decides: Whether to step in.}
"""
REPLIES = """
- call: {write_file: {path: notes.md, content: New notes}}
- call: {write_file: {path: report.md, content: Something is wrong}}
- say: Done.
"""


@pytest.fixture
def database(postgres):
    with postgres.database() as name:
        yield name


def test_a_run_is_approved_fails_and_is_undone(postgres, database, make_home, temporal_address):
    home = make_home(TEMPORAL_ADDRESS=temporal_address, PERDURE_DATABASE_URL=postgres.url(database))
    for name, text in {"job.yaml": CONTRACT, "replies.yaml": REPLIES, "notes.md": "Old"}.items():
        (home.work / name).write_text(text)

    run = home.json("run", "job.yaml", check=3)
    assert (home.work / "notes.md").read_text() == "New notes"
    assert not (home.work / "report.md").exists()
    [approval] = home.json("approvals", "list")
    home.cli("approve", approval["id"][:8])

    run = home.json("runs", "wait", run["id"], check=1)
    assert run["failure"]["layer"] == "verifier"
    assert [effect["state"] for effect in run["effects"]] == ["compensated", "compensated"]
    assert (home.work / "notes.md").read_text() == "Old"
    assert not (home.work / "report.md").exists()
    assert not (home.path / "store.db").exists()
    assert PASSWORD not in home.logs()


def test_a_server_that_is_down_is_named_without_its_password(home):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        port = unanswered.getsockname()[1]
        home.env["PERDURE_DATABASE_URL"] = Server(port).url("perdure")
        said = home.cli("runs", "list", check=1).stderr
    assert f"127.0.0.1:{port}/perdure" in said
    assert "Connection refused" in said and "server is up" in said
    assert PASSWORD not in said and "Traceback" not in said


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("perdure:not-{password}@{address}/{database}", "password authentication failed"),
        ("perdure@{address}/absent?password={password}", '"absent" does not exist'),
        ("perdure:{password}@{address}/{database}?colour=red", 'option "colour"'),
    ],
)
def test_a_url_that_is_refused_is_explained(postgres, database, url, cause, monkeypatch):
    url = url.format(password=PASSWORD, address=f"127.0.0.1:{postgres.port}", database=database)
    monkeypatch.setenv("PERDURE_DATABASE_URL", f"postgres://{url}")
    with pytest.raises(PerdureError, match=f"{cause}.*PERDURE_DATABASE_URL") as caught:
        Store.open(Settings())
    assert PASSWORD not in str(caught.value)


def test_a_user_who_may_not_create_tables_is_told_so(postgres, database, monkeypatch):
    postgres.execute(f"CREATE USER guest_{database} PASSWORD '{PASSWORD}'")
    monkeypatch.setenv("PERDURE_DATABASE_URL", postgres.url(database, f"guest_{database}"))
    with pytest.raises(PerdureError, match=r"permission denied for schema public.*its owner"):
        Store.open(Settings())


def test_a_lost_connection_costs_at_most_one_transaction(postgres, database, monkeypatch):
    monkeypatch.setenv("PERDURE_DATABASE_URL", postgres.url(database))
    sessions = f"pg_stat_activity WHERE datname = '{database}'"

    def hang_up():
        postgres.execute(f"SELECT pg_terminate_backend(pid, 60000) FROM {sessions}")

    def interrupted(db):
        runs.still_open(db)
        hang_up()

    with closing(Store.open(Settings())) as store:
        hang_up()
        assert store.read_now(runs.still_open) == []
        with pytest.raises(StoreUnavailable):
            store.write_now(interrupted)
        assert store.write_now(runs.still_open) == []
