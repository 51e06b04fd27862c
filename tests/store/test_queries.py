from datetime import UTC, datetime, timedelta, timezone

import pytest

from perdure.core.errors import UsageError
from perdure.core.ids import OWNER
from perdure.core.messages import Message
from perdure.core.states import RunStatus
from perdure.effects import ledger, lifecycle
from perdure.store import effects, events, runs, transcript
from perdure.store.tables import ContractVersionRow, RunRow, TranscriptRow
from perdure.tools.base import InvocationResult
from tests.support.books import race

FINDERS = pytest.mark.parametrize("find", [runs.find, effects.find], ids=["run", "effect"])


def with_ids(books, *ids, principal=OWNER):
    for each in ids:
        books.start(run_id=each, principal=principal).ask_for(effect_id=each)


@FINDERS
def test_an_id_may_be_shortened_as_long_as_it_names_one_row(books, find):
    with_ids(books, "abc111", "abc222")
    assert books.read(find, OWNER, "ABC1").id == "abc111"
    with pytest.raises(UsageError, match=r"More than one .* Give more of the id"):
        books.read(find, OWNER, "abc")


@FINDERS
def test_what_is_typed_for_an_id_is_only_ever_text(books, find):
    with_ids(books, "abc111")
    for typed in ("", "%", "a_c", "abc\0", "\0", "\udc80", "/", "\\", "' OR ''='", "a" * 100_000):
        with pytest.raises(UsageError, match="There is no"):
            books.read(find, OWNER, typed)


@FINDERS
def test_the_rows_of_another_principal_are_neither_found_nor_in_the_way(books, find):
    with_ids(books, "abc111")
    with_ids(books, "abc222", principal="guest")
    assert books.read(find, OWNER, "abc").id == "abc111"
    with pytest.raises(UsageError, match="There is no"):
        books.read(find, OWNER, "abc222")


def test_lists_are_newest_first_and_hold_only_the_principals_own(books):
    with_ids(books, "1", "2")
    with_ids(books, "3", principal="guest")
    other = books.start(run_id="4", name="other")
    other.seal()
    books.write(lifecycle.close, other.id)

    def ids(query, **options):
        return [row.id for row in books.read(query, OWNER, **options)]

    assert ids(runs.newest, limit=9) == ["4", "2", "1"]
    assert ids(runs.newest, contract="job", limit=1) == ["2"]
    assert ids(runs.newest, status=RunStatus.CANCELLED, limit=9) == ["4"]
    assert ids(runs.newest, contract="job\0", limit=9) == []
    assert ids(effects.newest, state=None, limit=9) == ["2", "1"]
    assert {run.id for run in books.read(runs.still_open)} == {"1", "2", "3"}


def test_an_effect_is_recorded_whatever_its_result_holds(books):
    _, effect = books.start().ask_for(to="a\0b\ud83d")
    receipt = {"text": "a\0b\ud83d", "ratio": float("nan"), "id": 2**70}
    books.write(ledger.done, effect, InvocationResult("a\0b\ud83d é 🙂", receipt), {"a\0": None})
    stored = books.effect(effect)
    assert stored.result == "a\ufffdb\ufffd é 🙂"
    assert stored.arguments == {"to": "a\0b\ud83d"}
    assert stored.receipt == {**receipt, "ratio": "NaN"}


@pytest.mark.parametrize("receipt", [2**63 - 1, "007", 1.5, None])
def test_a_receipt_that_is_a_bare_value_comes_back_the_same(books, receipt):
    _, effect = books.start().ask_for()
    books.write(ledger.done, effect, InvocationResult("Sent.", receipt), {})
    assert repr(books.effect(effect).receipt) == repr(receipt)


def test_a_time_comes_back_in_utc(books):
    job = books.start()
    slot = datetime(2030, 1, 1, 9, 0, 0, 123456, timezone(timedelta(hours=2)))
    books.write(lambda db: setattr(runs.lock(db, job.id), "slot", slot))
    assert job.run.slot.isoformat() == slot.astimezone(UTC).isoformat()


def new_run(version_id):
    run = RunRow(id="run", principal=OWNER, contract="job", version_id=version_id)
    return run, ContractVersionRow(id=version_id, path="", workspace="", body={}, pins={})


def test_a_run_that_is_created_twice_is_one_run(books):
    assert books.twice(runs.create, *new_run("v1")).id == "run"


def test_a_run_that_is_created_from_two_versions_at_once_keeps_the_first(books):
    second = books.overlap(
        lambda db: runs.create(db, *new_run("v1")), lambda: books.write(runs.create, *new_run("v2"))
    )
    assert second.version_id == "v1"


def test_runs_of_a_new_contract_can_start_at_once(books):
    jobs = race(*[books.start] * 4)
    assert len({job.run.version_id for job in jobs}) == 1
    assert len(books.read(effects.grants, OWNER)) == 1


def test_a_watcher_misses_no_event_when_drafts_are_dropped(books):
    job = books.start()
    books.write(events.add, job.id, events.EventKind.DRAFT, text="Hal")
    [draft] = books.read(events.after, job.id, 0)
    books.twice(events.drop_drafts, job.id)
    books.write(events.lock_and_note, job.id, "Half done.")
    assert [event.data["text"] for event in books.read(events.after, job.id, draft.id)] == [
        "Half done."
    ]


def test_a_transcript_reads_in_order_and_a_retry_adds_nothing(books):
    job = books.start()
    own = transcript.id_for(job.id)
    books.write(lambda db: db.add(TranscriptRow(id=own, run_id=job.id, system="", tools=[])))

    def record(db, step, index):
        runs.lock(db, job.id)
        slot = transcript.PROMPT if index is None else transcript.result_slot(index)
        if transcript.get(db, own, step, slot) is None:
            transcript.add(db, own, step, slot, Message.user(f"{step}.{index}"), f"m{index}")

    for position in ((10, 0), (2, 1), (2, None), (2, 0)):
        books.twice(record, *position)
    texts = [message.text for message in books.read(transcript.of_run, job.run)]
    assert texts == ["2.None", "2.0", "2.1", "10.0"]
    assert books.read(transcript.latest_marks, own, 2) == [(2, "m1"), (10, "m0")]

    books.write(record, 10, None)
    assert books.read(transcript.latest_marks, own, 9) == [(10, "m0")]
