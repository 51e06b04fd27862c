import json
import os
import sqlite3
import stat
from contextlib import closing
from zipfile import ZipFile, ZipInfo

import pytest
import sqlalchemy as sa
from sqlmodel import SQLModel

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.core.states import RunStatus
from perdure.maintenance import backup, restore
from perdure.store import runs, snapshot
from perdure.store.database import Store
from tests.support.conversations import Talker, converse
from tests.support.model_server import call
from tests.support.user import states, titles

ADD_TOKENS = "INSERT INTO passage_tokens (rowid, tokens) VALUES (7, 'word')"


def rows(db):
    tables = SQLModel.metadata.sorted_tables
    found = {t.name: db.connection().execute(t.select().order_by(*t.primary_key)) for t in tables}
    found["tokens of passages"] = db.connection().execute(
        sa.text("SELECT rowid FROM passage_tokens")
    )
    return {name: result.all() for name, result in found.items()}


def put_back(settings, file, *, replace=False):
    return restore.restore(settings, file, replace=replace, keep_access=False)


@pytest.fixture
def elsewhere(tmp_path):
    return Settings({"PERDURE_HOME": str(tmp_path / "elsewhere")})


def test_a_restored_home_repeats_no_effect_and_can_still_undo(
    quick_home, make_home, owner_of, job, tickets, tmp_path
):
    old, file = owner_of(quick_home), tmp_path / "backup.zip"
    (old.work / "notes").write_text("before")
    old.model.script(call("terminal", command="echo after > notes"), "Done.")
    edited = old.run(name="edit", tools=["terminal"], authority={"alone": "terminal"})
    old.apply("nightly", trigger={"every": "1d"}, **job("z"))
    old.cli("tokens", "create")
    under_way = tickets.hold("POST /plain/tickets", after=True)
    run_id = old.start(**job("a", "b"))
    assert under_way.reached.wait(60)
    old.cli("backup", file)
    assert "perdure down" in old.cli("restore", file, code=2).err
    under_way.release()
    old.wait(run_id)
    quick_home.close()

    new = owner_of(make_home(TEMPORAL_ADDRESS=quick_home.env["TEMPORAL_ADDRESS"]))
    restored = new.json("restore", file)
    new.cli("compensate", edited["id"], "--yes")

    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert (restored["paused_schedules"], restored["stopped_runs"]) == (["nightly"], [run_id])
    assert (new.work / "notes").read_text() == "before"
    assert states(new.wait(run_id, code=1)) == [("open", "in_doubt")]
    assert [token["state"] for token in new.json("tokens", "list")] == ["revoked"]
    assert "restored from a backup" in new.cli("schedules", "show", "nightly").out
    assert titles(tickets.open) == ["a", "b"] and not tickets.undone
    new.cli("schedules", "delete", "nightly")


def test_a_store_of_either_kind_comes_back_and_what_it_replaces_is_kept(
    books, store, store_settings, elsewhere, tmp_path
):
    first = books.start()
    books.done(books.admit(first.intent(to="a")))
    first.seal(RunStatus.SUCCEEDED)
    store.write_now(lambda db: db.connection().execute(sa.text(ADD_TOKENS)))
    backup.write(store_settings, store, file := tmp_path / "backup.zip", secrets=False)
    books.start()
    later = store.read_now(rows)
    store.close()

    with pytest.raises(PerdureError, match="has data already"):
        put_back(store_settings, file)
    aside = put_back(store_settings, file, replace=True).set_aside
    put_back(elsewhere, file)

    with closing(snapshot.open_file(aside / "store.db")) as kept:
        assert kept.read_now(rows) == later
    for settings in (store_settings, elsewhere):
        with closing(Store.open(settings)) as restored:
            found = restored.read_now(rows)
            assert len(found["runs"]) == 1 and not restored.read_now(runs.still_open)
            for table in ("identity", "effects", "events", "tokens of passages"):
                assert found[table] == later[table]
    again = books.start()
    books.done(books.admit(again.intent(to="b")))


@pytest.mark.parametrize("secrets", [False, True])
def test_secrets_travel_only_when_asked_for(store, store_settings, elsewhere, tmp_path, secrets):
    home = store_settings.home
    (home / "profiles/work").mkdir(parents=True)
    (home / ".env").write_text("A_KEY=old\nB_KEY=old\nTEMPORAL_NAMESPACE=theirs\n")
    (home / "profiles/work/.env").write_text("C_KEY=old\n")
    (home / "skills").symlink_to("/somewhere/else")
    (elsewhere.folder() / ".env").write_text("B_KEY=new\n")
    backup.write(store_settings, store, file := tmp_path / "backup.zip", secrets=secrets)
    put_back(elsewhere, file)

    carried = {"A_KEY": "old", "C_KEY": "old"} if secrets else {}
    assert elsewhere.for_profile("work").dotenv() == {"B_KEY": "new", **carried}
    assert str((elsewhere.home / "skills").readlink()) == "/somewhere/else"


async def test_a_chat_in_the_home_goes_on_and_is_undone_where_the_home_is_restored(
    quick_home, make_home, owner_of, model, tmp_path
):
    old, file = owner_of(quick_home), tmp_path / "backup.zip"
    chat = {"authority": {"alone": ["terminal", "write_file"]}}
    (quick_home.settings.folder() / "config.yaml").write_text(json.dumps({"chat": chat}))
    edit = call("terminal", command="echo after > a")
    converse(model, {"Edit.": [edit], "Write.": [call("write_file", path="b", content="")]})
    talker = Talker(old)
    old.work = await talker.client.threads.workspace()
    (old.work / "a").write_text("before")
    await talker.say("Edit.")
    await talker.client.data.backup(file, secrets=False)
    talker.client.store.close()
    quick_home.close()

    new = owner_of(make_home(TEMPORAL_ADDRESS=quick_home.env["TEMPORAL_ADDRESS"]))
    put_back(new.home.settings, file)
    talker = Talker(new, session=talker.session)
    await talker.ended(await talker.talk.undo(talker.session))
    await talker.say("Write.")

    moved = await talker.client.threads.workspace()
    assert {each.name: each.read_text() for each in moved.iterdir()} == {"a": "before", "b": ""}
    assert {each.name: each.read_text() for each in old.work.iterdir()} == {"a": "after\n"}
    talker.client.store.close()


def truncated(file):
    file.write_bytes(file.read_bytes()[:-100])


def foreign(file):
    with ZipFile(file, "w") as archive:
        archive.writestr("photo.jpg", "")


def newer_format(file):
    with ZipFile(file, "w") as archive:
        stated = {"kind": "backup", "format": 2, "made_at": "2030-01-01T00:00:00Z"}
        archive.writestr("perdure.json", json.dumps(stated))


def newer_schema(file):
    with ZipFile(file) as archive:
        manifest, database = archive.read("perdure.json"), archive.extract("store.db", file.parent)
    with closing(sqlite3.connect(database)) as db, db:
        db.execute("UPDATE alembic_version SET version_num = '9999'")
    with ZipFile(file, "w") as archive:
        archive.writestr("perdure.json", manifest)
        archive.write(database, "store.db")


def climbs_out(file):
    with ZipFile(file, "a") as archive:
        archive.writestr("home/../../../escaped", "")


def goes_through_a_link(file):
    with ZipFile(file, "a") as archive:
        for name in ("home/link", "home/link/escaped"):
            (link := ZipInfo(name)).external_attr = stat.S_IFLNK << 16
            archive.writestr(link, str(file.parent))


@pytest.mark.parametrize("store_settings", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    "spoil", [truncated, foreign, newer_format, newer_schema, climbs_out, goes_through_a_link]
)
def test_a_bad_archive_changes_nothing(store, store_settings, elsewhere, tmp_path, spoil):
    backup.write(store_settings, store, file := tmp_path / "backup.zip", secrets=False)
    spoil(file)
    (elsewhere.folder() / "SOUL.md").write_text("mine")

    with pytest.raises(PerdureError, match=r"is damaged|newer Perdure"):
        put_back(elsewhere, file, replace=True)
    assert [path.name for path in elsewhere.home.iterdir()] == ["SOUL.md"]
    assert not (tmp_path / "escaped").exists()


def test_only_the_owner_may_touch_the_whole_home(user, tmp_path):
    for command in (["backup", "b.zip"], ["restore", "b.zip"], ["prune", "--older-than", "1d"]):
        assert "Only the owner" in user.cli(*command, code=2).err


@pytest.mark.parametrize("store_settings", ["sqlite"], indirect=True)
def test_undo_data_and_workspaces_come_back_exactly(store, store_settings, elsewhere, tmp_path):
    home = store_settings.home
    modes = {"workspaces/w/a": 0o664, "workspaces/w/ro/b": 0o444, "undo/saved/r.1.zip": 0o600}
    for name, mode in {**modes, "trash/r/1/c": 0o751, "tmp/r/tmp/d": 0o644}.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(name)
        (home / name).chmod(mode)
        os.utime(home / name, ns=(0, 1_700_000_001_123_456_789))
    (home / "workspaces/w/ro").chmod(0o555)
    (log := home / "undo/journals/r.c.1/log").parent.mkdir(parents=True)
    log.write_text(json.dumps(["workspace", f"{home}/workspaces/w"]))
    backup.write(store_settings, store, file := tmp_path / "backup.zip", secrets=False)
    put_back(elsewhere, file)

    def statuses(top):
        paths = (
            path for name in ("workspaces", "undo", "trash") for path in (top / name).rglob("*")
        )
        return {p.relative_to(top): (p.stat().st_mode, p.stat().st_mtime_ns) for p in paths}

    assert statuses(elsewhere.home) == statuses(home) and not (elsewhere.home / "tmp").exists()
    moved = json.loads((elsewhere.home / log.relative_to(home)).read_text())
    assert moved == ["workspace", f"{elsewhere.home}/workspaces/w"]
