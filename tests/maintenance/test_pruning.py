import asyncio
from contextlib import closing
from datetime import timedelta

from sqlmodel import SQLModel, select

from perdure.core.clock import now
from perdure.core.ids import OWNER
from perdure.core.states import RunStatus, Verdict
from perdure.effects import lifecycle
from perdure.maintenance import pruning, retention
from perdure.schedules import results
from perdure.store.database import Store
from perdure.store.tables import AttemptRow, RunRow
from perdure.store.tables.pruned_runs import PrunedRunRow
from perdure.store.tables.tokens import TokenRow
from tests.support.model_server import call
from tests.support.user import titles
from tests.support.waiting import eventually

PRUNED = """approvals arrivals attempts batch_rows compressions effects entries events findings
    file_reads knocks origins outputs posts runs sign_ins snapshots tokens transcripts"""
KEPT = """connections connection_records connection_waits items queued_items
    batches batch_trials grants heartbeats identity listeners note_versions notes owed
    pairings passages received remnants schedules sessions spots standings start_keys threads turns
    untrusted_files uptimes versions"""


def test_it_is_decided_for_every_table_whether_it_is_pruned():
    assert set(SQLModel.metadata.tables) <= {*PRUNED.split(), *KEPT.split()}


def test_pruning_keeps_keys_results_and_the_undo_of_what_stays(quick_home, owner_of, job, tickets):
    owner = owner_of(quick_home)
    once = job("a", once_per="{param.title}")
    editing = {"name": "edit", "tools": ["terminal"], "authority": {"alone": "terminal"}}
    (owner.work / "notes").write_text("the first draft")

    def edit(word):
        owner.model.script(call("terminal", command=f"echo {word} > notes"), "Done.")
        return owner.run(**editing)

    old, last = owner.run(**once), owner.run(**once)
    old_edit, last_edit = edit("second"), edit("third")
    for run in (old, last, old_edit, last_edit):
        owner.cli("accept", run["id"])

    with closing(Store.open(quick_home.settings)) as store:
        spent = store.read_now(lambda db: db.exec(select(AttemptRow.id)).all())
        assert owner.json("prune", "--older-than", "1d")["runs"] == 0
        for plan, due in ((True, 2), (False, 2), (False, 0)):
            work = retention.prune(quick_home.settings, store, timedelta(0), plan=plan)
            assert asyncio.run(work).runs == due
        assert {path.name.partition(".")[0] for path in quick_home.path.glob("undo/*/*")} == {
            last_edit["id"]
        }
        assert store.read_now(lambda db: db.exec(select(AttemptRow.id)).all()) == spent

    owner.run(**once)
    assert titles(tickets.open) == ["a"]
    assert owner.json("runs", "show", old_edit["id"])["report"] is None
    shown = owner.cli("runs", "show", old["id"]).out
    assert "succeeded" in shown and "Pruned" in shown
    assert "was pruned" in owner.cli("compensate", old_edit["id"], "--yes", code=2).err
    assert "was pruned" in owner.cli("runs", "rerun", old_edit["id"], code=2).err
    assert "was pruned" in owner.cli("runs", "fork", old_edit["id"], "--from-step", 1, code=2).err
    owner.cli("compensate", last_edit["id"], "--yes")
    assert (owner.work / "notes").read_text() == "second\n"

    owner.cli("accept", edit("fourth")["id"])
    with closing(Store.open(quick_home.settings)) as store:
        asyncio.run(retention.prune(quick_home.settings, store, timedelta(0)))
    assert not [*quick_home.path.glob(f"undo/*/{last_edit['id']}*")]
    assert [path.read_text() for path in quick_home.path.glob("trash/*/*/notes")] == ["third\n"]


def test_items_are_pruned_after_their_parent_and_stay_done_or_set_aside(quick_home, owner_of, job):
    owner = owner_of(quick_home)
    (owner.work / "todo.json").write_text('["good", "bad"]')
    fields = job("{item}", idempotent=True) | {
        "sources": {"name": "todo", "file": "todo.json"},
        "for_each": {"source": "todo", "tries": 1},
        "verifier": {"report": {"contains": "good"}},
    }
    run = owner.run(**fields, code=1)

    def prune():
        with closing(Store.open(quick_home.settings)) as store:
            return asyncio.run(retention.prune(quick_home.settings, store, timedelta(0))).runs

    assert prune() == 0
    owner.cli("accept", run["id"])
    assert prune() + prune() == 2
    assert owner.json("runs", "show", run["items"][0]["run"])["item"] is None
    assert "No item is new. 1 item set aside: bad" in owner.run(**fields)["reason"]


def test_a_pruned_batch_leaves_no_folder_and_replaces_no_results(quick_home, owner_of):
    owner = owner_of(quick_home)
    job = owner.contract(
        steps=[{"terminal": {"command": "echo a > a"}}], authority={"alone": "terminal"}
    )
    batch = owner.json("batch", job, "--repeat", 3, "--out", "out.jsonl")["id"]
    results = (owner.work / "out.jsonl").read_text()

    with closing(Store.open(quick_home.settings)) as store:
        asyncio.run(retention.prune(quick_home.settings, store, timedelta(0)))

    assert "pruned" in owner.cli("batch", "show", batch, "--out", "out.jsonl", code=2).err
    assert (owner.work / "out.jsonl").read_text() == results
    assert "pruned" in owner.cli("batch", "show", batch, "--out", "new.jsonl").err
    assert [*quick_home.path.glob("batches/*"), *quick_home.path.glob("undo/*/*")] == []


async def test_the_setting_spares_what_is_open_in_doubt_or_unanswered(books, store, store_settings):
    over, in_doubt, unanswered, _open = (books.start() for _ in range(4))
    books.doubt(books.admit(in_doubt.intent(to="a")))
    long_ago = now() - timedelta(days=3)

    def end(db, job):
        lifecycle.seal(db, job.id, RunStatus.FAILED)
        run = lifecycle.close(db, job.id)
        run.ended_at, run.in_inbox = long_ago, job is unanswered

    for job in (over, in_doubt, unanswered):
        store.write_now(end, job)
    for name, until in (("expired", long_ago), ("live", now() + timedelta(days=1))):
        token = TokenRow(id=name, principal="p", digest=name, name="", scopes=[], expires_at=until)
        store.write_now(lambda db, token=token: db.add(token))
    store_settings.config_file.write_text("retention: {older_than: 2d}")

    def column(field):
        return store.read_now(lambda db: db.exec(select(field)).all())

    task = asyncio.create_task(retention.keep_pruning(store_settings, store))
    await eventually(lambda: column(TokenRow.id) == ["live"])
    task.cancel()
    assert column(PrunedRunRow.run_id) == [over.id] and len(column(RunRow.id)) == 4


def test_an_old_run_is_spared_between_the_steps_of_its_undo(books, store):
    job = books.start()
    first, second = (job.intent(to=name) for name in "ab")
    for intent in (first, second):
        books.done(books.admit(intent))
    job.seal()
    books.backdate(store.write_now(lifecycle.close, job.id), "ended_at", timedelta(days=3))
    store.write_now(lambda db: setattr(db.get(RunRow, job.id), "in_inbox", False))
    limit = now() - timedelta(days=2)
    assert store.read_now(pruning.due, limit) == [job.id]

    books.done(books.admit(job.undo(second)))

    assert store.read_now(pruning.due, limit) == []


def test_the_trash_is_emptied_on_request(make_home, owner_of):
    owner = owner_of(make_home())
    batch = owner.home.path / "trash" / "run" / "1"
    batch.mkdir(parents=True)
    (batch / "file").write_bytes(bytes(3000))
    assert "Would delete 3.0 kB" in owner.cli("prune", "--trash", "--plan").out and batch.exists()
    assert owner.json("prune", "--trash") == {"bytes": 3000} and not batch.parent.exists()


def test_a_report_that_another_job_falls_back_to_is_not_pruned(books):
    def finish(db, run_id, report):
        lifecycle.seal(db, run_id, RunStatus.SUCCEEDED, report=report)
        lifecycle.close(db, run_id)

    def reject(db, run_id):
        db.get_one(RunRow, run_id).verdict = Verdict.REJECTED

    ids = [books.start().run.id for _ in range(3)]
    for number, run_id in enumerate(ids):
        books.write(finish, run_id, f"report {number}")
    books.write(reject, ids[2])
    for run_id in ids:
        books.write(pruning.prune_run, run_id, now())

    assert books.read(results.latest, OWNER, "job").text == "report 1"
    books.write(reject, ids[1])
    assert books.read(results.latest, OWNER, "job") is None
