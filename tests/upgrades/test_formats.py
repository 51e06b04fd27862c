"""What a release stored opens whole, and its runs go on."""

import json
import sqlite3
from contextlib import closing, contextmanager
from typing import get_type_hints
from zipfile import ZipFile

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from sqlmodel import SQLModel, select
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from perdure.activities.payload_converter import DATA_CONVERTER
from perdure.config.settings import Settings
from perdure.maintenance import restore
from perdure.store import engines, migrations
from perdure.store.database import Store
from perdure.tools.workspace.changes import trash
from perdure.workflows import worker_options
from tests.support.activities import activities_by_type
from tests.support.http_server import serving
from tests.support.telegram_server import TelegramServer
from tests.support.user import User, titles
from tests.support.waiting import wait_for
from tests.upgrades import scenario, stored

FORMATS = stored.every_format()
each_format = pytest.mark.parametrize("version", FORMATS, ids=str)


def history(file):
    events = json.loads(file.read_text())
    return WorkflowHistory.from_json(events.pop("id"), events)


def rows(engine):
    """By the database's own schema, so that a store can be read before it is migrated."""
    (schema := sa.MetaData()).reflect(engine, only=lambda name, _: "passage_tokens" not in name)
    with engine.connect() as db:
        return {
            table.name: [row._asdict() for row in db.execute(table.select())]
            for table in schema.sorted_tables
            if table.name != "alembic_version"
        }


def assert_whole(store, before):
    """A migration that moves or rewrites a value says so here."""
    after = rows(store.engine)
    for schedule in before["schedules"]:
        schedule.pop("missing", None)  # 0019 made it a pause, and 0020 dropped the column.
    for table, old in before.items():
        kept = [{column: row[column] for column in old[0]} for row in after[table]]
        assert len(kept) == len(old) and all(row in kept for row in old), table
    for mapper in SQLModel._sa_registry.mappers:
        store.read_now(lambda db, model=mapper.class_: db.exec(select(model)).all())


def revision_of(file):
    with closing(sqlite3.connect(file)) as db:
        return db.execute("SELECT version_num FROM alembic_version").fetchone()[0]


def test_the_newest_format_is_todays_and_leaves_nothing_out(tmp_path):
    FORMATS[-1].lay_out(tmp_path)
    file = tmp_path / "home/store.db"
    filled = {name for name, found in rows(sa.create_engine(f"sqlite:///{file}")).items() if found}

    assert revision_of(file) == migrations.revisions()[-1], "python -m tests.upgrades.record N"
    assert filled == set(SQLModel.metadata.tables)
    assert {each.name.partition("-")[0] for each in FORMATS[-1].histories} == {
        workflow._Definition.must_from_class(each).name
        for each in worker_options.options()["workflows"]
    }


@each_format
async def test_every_history_replays(version):
    replayer = Replayer(**worker_options.options(), data_converter=DATA_CONVERTER)
    for file in version.histories:
        await replayer.replay_workflow(history(file))


@each_format
async def test_an_activity_that_was_scheduled_still_finds_its_code_and_reads_its_input(version):
    activities = activities_by_type()
    events = (event for file in version.histories for event in history(file).events)
    asked = (event.activity_task_scheduled_event_attributes for event in events)
    for each in (each for each in asked if each.activity_type.name):
        hints = get_type_hints(activities[each.activity_type.name])
        takes = [hint for name, hint in hints.items() if name != "return"]
        assert len(await DATA_CONVERTER.decode(each.input.payloads, takes)) == len(takes)


@each_format
def test_a_store_opens_whole(version, tmp_path):
    version.lay_out(tmp_path)
    before = rows(sa.create_engine(f"sqlite:///{tmp_path}/home/store.db"))

    with closing(Store.open(Settings({"PERDURE_HOME": str(tmp_path / "home")}))) as store:
        assert_whole(store, before)


@contextmanager
def on_postgresql(postgres, file):
    """Yields the rows of a copy at the file's own revision, and then that copy as it opens."""
    with postgres.database() as name:
        old = engines.postgres(url := postgres.url(name))
        with old.begin() as db:
            config = Config(attributes={"connection": db})
            config.set_main_option("script_location", str(migrations.FOLDER))
            command.upgrade(config, revision_of(file))
            db.execute(sa.text("DELETE FROM identity"))
            for table, found in rows(sa.create_engine(f"sqlite:///{file}")).items():
                db.execute(sa.Table(table, sa.MetaData(), autoload_with=db).insert(), found)
        before = rows(old)
        old.dispose()

        settings = Settings(
            {"PERDURE_HOME": str(file.with_name("new")), "PERDURE_DATABASE_URL": url}
        )
        with closing(Store.open(settings)) as store:
            yield before, store


@each_format
@pytest.mark.peers
def test_a_store_opens_whole_on_postgresql(version, postgres, tmp_path):
    version.lay_out(tmp_path)
    with on_postgresql(postgres, tmp_path / "home/store.db") as (before, store):
        assert_whole(store, before)


def with_a_lost_attempt(root):
    """Charges a batch's run as the first format did for a broken stream. Returns the old rows."""
    FORMATS[0].lay_out(root)
    before = rows(sa.create_engine(f"sqlite:///{root}/home/store.db"))
    run_id = before["batch_trials"][0]["run_id"]
    with closing(sqlite3.connect(root / "home/store.db")) as db:
        db.executescript(f"""
            INSERT INTO attempts VALUES
                ('lost', '{run_id}', 'x/1', 900, 32000, 70000, '2026-12-29', 1, 0, 'Broke.', NULL),
                ('free', '{run_id}', 'x/1', 0, 0, 0, '2026-12-29', 1, 0, 'HTTP 429.', NULL);
            UPDATE runs SET input_tokens = input_tokens + 900, micro_usd = micro_usd + 70000,
                output_tokens = output_tokens + 32000 WHERE id = '{run_id}';
            UPDATE batches SET tokens = tokens + 32900, micro_usd = micro_usd + 70000;
        """)
    return before


def assert_moved_to_unknown(store):
    after = rows(store.engine)
    assert [each["id"] for each in after["attempts"] if each["usage_unknown"]] == ["lost"]
    for table in ("runs", "batches"):
        unknown = [(each["unknown_tokens"], each["unknown_micro_usd"]) for each in after[table]]
        assert [each for each in unknown if any(each)] == [(32900, 70000)]


def spend(tables):
    names = ("input_tokens", "output_tokens", "tokens", "micro_usd")
    return {row["id"]: [*map(row.get, names)] for row in (*tables["runs"], *tables["batches"])}


def test_what_was_read_is_new_to_nobody_and_a_raw_answer_is_no_note(tmp_path):
    FORMATS[0].lay_out(tmp_path)
    with closing(sqlite3.connect(tmp_path / "home/store.db")) as db:
        db.executescript("UPDATE effects SET reason = '{}' WHERE state = 'compensated'")
    with closing(Store.open(Settings({"PERDURE_HOME": str(tmp_path / "home")}))) as store:
        after = rows(store.engine)

    assert {
        (run["opened_at"] is not None, run["opened_by_starter"], run["opened_by_reader"])
        for run in after["runs"]
    } == {(True, True, True), (False, False, False)}
    assert {each["reason"] for each in after["effects"] if each["state"] == "compensated"} == {None}


def test_an_old_charge_of_unknown_cost_is_no_longer_spent(tmp_path):
    before = with_a_lost_attempt(tmp_path)
    with closing(Store.open(Settings({"PERDURE_HOME": str(tmp_path / "home")}))) as store:
        assert_moved_to_unknown(store)
        assert spend(rows(store.engine)) == spend(before)


@pytest.mark.peers
def test_an_old_charge_of_unknown_cost_is_no_longer_spent_on_postgresql(postgres, tmp_path):
    before = with_a_lost_attempt(tmp_path)
    with on_postgresql(postgres, tmp_path / "home/store.db") as (_, store):
        assert_moved_to_unknown(store)
        assert spend(rows(store.engine)) == spend(before)


@each_format
def test_a_backup_is_restored(version, tmp_path):
    version.lay_out(tmp_path, tickets="http://127.0.0.1:9")
    manifest = {"kind": "backup", "format": 1, "made_at": version.facts["recorded_at"]}
    with ZipFile(tmp_path / "backup.zip", "w") as archive:
        archive.writestr("perdure.json", json.dumps(manifest))
        for file in tmp_path.glob("home/**/*"):
            archive.write(
                file, file.name if file.name == "store.db" else file.relative_to(tmp_path)
            )
    settings = Settings({"PERDURE_HOME": str(tmp_path / "new")})

    done = restore.restore(settings, tmp_path / "backup.zip", replace=False, keep_access=True)

    assert version.facts["waiting"] in done.stopped_runs
    assert [file.parent.name for file in settings.home.rglob("SKILL.md")] == ["brew"]


@each_format
def test_its_owner_carries_on(version, make_home, temporal_address, model, tickets, tmp_path):
    facts, model.respond = version.facts, scenario.respond
    with TelegramServer() as telegram:
        telegram.account("ann")  # She has written to the bot before, so it may write to her.
        version.lay_out(tmp_path, model=model.url, tickets=tickets.url, telegram=telegram.url)
        home = make_home(tmp_path, TEMPORAL_ADDRESS=temporal_address)
        user = User(home, home.work, model)
        user.name = "owner"
        user.cli("up")

        [approval] = user.json("approvals", "list")
        user.cli("approve", approval["id"])
        assert user.wait(facts["waiting"])["report"] == "It is open."
        assert [each.step for each in model.requests if "Open a ticket." in each.text] == [1]

        user.cli("run", "once.yaml")
        assert titles(tickets.open) == ["waited"]

        user.cli("compensate", facts["edited"], "--yes")
        assert {(user.work / name).read_text() for name in ("notes.txt", "log.txt")} == {"before"}
        if "tidied" in facts:
            user.cli("compensate", facts["tidied"], "--yes")
            pictures = {file.name: file.read_bytes() for file in user.work.glob("*.png")}
            assert pictures == dict.fromkeys(["moved.png", "deleted.png"], scenario.PICTURE)
            assert not (user.work / "archive").exists() and not (user.work / "empty").exists()
            trash.expire(home.settings)
            [recovered] = trash.copy_out(home.settings, facts["trashed"], tmp_path / "recovered")
            assert recovered.read_text() == "displaced\n"

        assert facts["session"][:8] in user.cli("sessions", "search", "walrus").out
        user.cli("ask", "And now?", "--session", facts["session"])
        assert "They spoke of a walrus." in model.requests[-1].text
        user.cli("ask", "Who am I?")
        assert all(each in model.requests[-1].system for each in ("Likes walruses.", "brew"))

        with serving(user.env) as served:
            again = scenario.post(served.url, facts["token"], "runs", "key-1", contract="daily")
            assert again["id"] == facts["keyed"]
            assert scenario.deliver(served.url)["run"] == facts["hooked"]

        [question] = user.json("approvals", "list", name="ann")
        user.cli("answer", question["id"], "Green.", name="ann")
        wait_for(lambda: "Done." in [each.text for each in telegram.posted()], timeout=120)

        for run in user.json("runs", "list"):
            user.cli("runs", "show", run["id"])
        for name in ("daily", "soon", "hooked"):
            user.cli("schedules", "delete", name)
