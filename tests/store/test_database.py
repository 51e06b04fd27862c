import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel, select

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError
from perdure.store import runs
from perdure.store.database import Store, StoreUnavailable
from perdure.store.tables import StoreIdentityRow
from perdure.store.tables.search import TOKENS
from tests.support.books import race

OPEN_ON_CUE = """
import alembic.command
from perdure.config.settings import Settings
from perdure.store.database import Store
print(flush=True)
input()
print(Store.open(Settings()).uuid)
"""


@pytest.fixture
def store(store_settings):
    """Made from nothing, and not copied as other tests' stores are."""
    with closing(Store.open(store_settings)) as opened:
        yield opened


def test_the_migrations_make_the_tables_that_the_code_declares(store):
    def is_declared(name, kind, _parents):
        return not (kind == "table" and name.startswith(TOKENS))

    options = {"compare_type": True, "include_name": is_declared}
    with store.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, SQLModel.metadata) == []


def test_processes_that_open_a_new_store_at_once_share_one_uuid(store_settings, tmp_path):
    def start(number):
        environ = dict(store_settings.environ)
        if "PERDURE_DATABASE_URL" in environ:  # As on several hosts, which share no lock file.
            environ["PERDURE_HOME"] = str(tmp_path / str(number))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-P", "-c", OPEN_ON_CUE], env=environ, **pipes)

    processes = [start(number) for number in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        print(file=process.stdin, flush=True)
    said = [process.communicate()[0].strip() for process in processes]
    with closing(Store.open(store_settings)) as store:
        assert said == [store.uuid] * 3
        assert store.read_now(lambda db: db.exec(select(StoreIdentityRow.uuid)).all()) == [
            store.uuid
        ]
        assert store.uuid in store.task_queue("any")


def test_a_newer_schema_is_refused_and_left_as_it_is(books, store_settings):
    books.start()
    books.write(lambda db: db.exec(sa.text("UPDATE alembic_version SET version_num = '9999'")))
    before = books.rows()
    with pytest.raises(PerdureError, match=r"newer Perdure: its schema is 9999.*Upgrade Perdure"):
        Store.open(store_settings)
    assert books.rows() == before
    assert books.read(lambda db: db.scalar(sa.text("SELECT * FROM alembic_version"))) == "9999"


def test_a_write_that_raises_leaves_nothing_behind(books):
    job = books.start()

    def change(db):
        runs.lock(db, job.id).tool_calls = 7
        db.flush()
        raise KeyError

    with pytest.raises(KeyError):
        books.write(change)
    assert job.run.tool_calls == 0


def test_writers_that_lock_a_run_lose_no_update_though_they_had_read_it_before(books):
    job = books.start()

    def count(db):
        seen_early = runs.get(db, job.id)
        assert runs.lock(db, job.id) is seen_early
        seen_early.tool_calls += 1

    books.overlap(count, lambda: books.write(count))
    assert race(*[lambda: books.write(count)] * 6) == [None] * 6
    assert job.run.tool_calls == 8


def test_locking_a_run_again_keeps_what_was_changed_under_the_lock(books):
    job = books.start()

    def change(db):
        runs.lock(db, job.id).tool_calls = 3
        runs.lock(db, job.id)

    books.write(change)
    assert job.run.tool_calls == 3


def test_a_read_sees_one_moment_and_holds_no_writer_up(books):
    job = books.start()

    def look_twice(db):
        before = runs.get(db, job.id).outcome
        job.seal()
        db.expire_all()
        return before, runs.get(db, job.id).outcome

    assert books.read(look_twice) == (None, None)


def test_sqlite_has_each_commit_on_disk_in_files_that_only_the_user_can_read():
    settings = Settings()
    with closing(Store.open(settings)) as store, store.engine.connect() as connection:
        pragmas = ("journal_mode", "synchronous", "foreign_keys")
        assert [connection.scalar(sa.text(f"PRAGMA {name}")) for name in pragmas] == ["wal", 2, 1]
        modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in settings.home.iterdir()}
    assert {"store.db", "store.db-wal", "store.db-shm"} <= set(modes)
    assert set(modes.values()) == {0o600}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"Not a database at all.\n" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[:4096] + b"\xff" * (len(data) - 4096),
    ],
    ids=["overwritten", "cut short", "scrambled"],
)
def test_a_damaged_file_is_named_and_kept(damage):
    settings = Settings()
    Store.open(settings).close()
    file = settings.home / "store.db"
    file.write_bytes(damaged := damage(file.read_bytes()))
    with pytest.raises(PerdureError, match=r"store\.db.*cannot be used.*backup") as caught:
        Store.open(settings)
    assert not isinstance(caught.value, StoreUnavailable)
    assert file.read_bytes() == damaged


def test_a_store_that_another_program_has_locked_is_unavailable_only_until_it_lets_go():
    def write(db):
        return db.exec(sa.text("UPDATE identity SET uuid = uuid")).rowcount

    with closing(Store.open(Settings())) as store:
        with store.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA busy_timeout = 0")
        with closing(sqlite3.connect(store.engine.url.database)) as other:
            other.execute("BEGIN IMMEDIATE")
            with pytest.raises(StoreUnavailable, match="locked"):
                store.write_now(write)
        assert store.write_now(write) == 1


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("me:hunter2@127.0.0.1/perdure", "is not a URL"),
        ("postgresql://me:hunter2/perdure", "is not a URL"),
        ("postgresql://me:hunter2@127.0.0.1:port/perdure", "is not a URL"),
        ("mysql://me:hunter2@127.0.0.1/perdure", "does not name a PostgreSQL database"),
        ("postgresql://me:a@hunter2@127.0.0.1/perdure", "write `@` as `%40`"),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(url, cause, monkeypatch):
    monkeypatch.setenv("PERDURE_DATABASE_URL", url)
    # Without the driver, a URL that slipped through could not be dialled.
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(UsageError, match=cause) as caught:
        Store.open(Settings())
    assert "hunter2" not in str(caught.value)


def test_a_missing_driver_says_how_to_install_it(monkeypatch):
    monkeypatch.setenv("PERDURE_DATABASE_URL", "postgresql://me:hunter2@127.0.0.1/perdure")
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(PerdureError, match=r"not installed.*perdure install postgres") as error:
        Store.open(Settings())
    assert "hunter2" not in str(error.value)
