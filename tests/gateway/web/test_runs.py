"""The list of runs, a run's timeline, and cancelling and repeating a run."""

from datetime import timedelta

import pytest
import sqlalchemy as sa
from lxml import html

from perdure.core.clock import now
from perdure.core.ids import random_id
from perdure.core.messages import Message, ToolCall
from perdure.gateway.web import live_runs
from perdure.store import events, run_list, transcript
from perdure.store.paging import Cursor
from perdure.store.tables import RunRow, TranscriptRow
from tests.gateway.web.test_pages import finish
from tests.gateway.web.visitor import Visitor, buttons, words

IDLE = {"cause": "schedule", "status": "skipped", "outcome": "skipped"}


def add_runs(books, *columns):
    """One a minute, the newest first."""
    like, start = finish(books.start(principal="template")).run.model_dump(), now()
    like |= {"principal": "owner", "in_inbox": False}
    rows = [
        like | {"id": random_id(), "created_at": start - timedelta(minutes=number)} | own
        for number, own in enumerate(columns)
    ]
    books.write(lambda db: db.connection().execute(sa.insert(RunRow), rows))
    return [row["id"] for row in rows]


def add_steps(db, run_id, numbers, result="Found."):
    owner = transcript.id_for(run_id)
    db.merge(TranscriptRow(id=owner, run_id=run_id, system="", tools=[]))
    db.flush()
    for number in numbers:
        asked = ToolCall(id="1", name="look", arguments={"at": f"page-{number}"})
        transcript.add(
            db, owner, number, transcript.REPLY, Message(role="assistant", parts=[asked])
        )
        events.add(db, run_id, events.EventKind.REPLY, step=number, text="", calls=[], depth=0)
        transcript.add(db, owner, number, transcript.result_slot(0), Message.result("1", result))


def found(page, path):
    return html.fromstring(page.text).xpath(path)


def listed(page):
    return [each.rpartition("/")[2] for each in found(page, "//a[@class='row']/@href")]


def steps(page):
    return [int(each) for each in found(page, "//@data-step")]


def follow(visitor, page, text):
    [address] = found(page, f"//main//a[contains(., '{text}')]/@href")
    return visitor.get(page.url.join(address))


def test_the_list_filters_a_principals_own_runs(site, books):
    running, waiting, cancelled, old, _, _ = add_runs(
        books,
        {"status": "running", "outcome": None},
        {"status": "waiting", "outcome": None, "contract": "other"},
        {"status": "cancelled", "outcome": "cancelled"},
        {"created_at": now() - timedelta(days=2)},
        {"session_id": "a", "contract": "turn"},
        {"principal": "sam", "contract": "secret"},
    )
    owner = Visitor(site, "owner")

    for query, expected in {
        "": [running, waiting, cancelled, old],
        "job=other": [waiting],
        "status=cancelled": [cancelled],
        "job=job&hours=24": [running, cancelled],
        "job=secret": [],
    }.items():
        assert listed(owner.get(f"/runs?{query}")) == expected
    assert found(owner.get("/runs"), "//*[@id='job']/option/@value") == ["", "job", "other"]
    assert "No runs yet" in words(Visitor(site, "kim").get("/runs"))
    for bad in ("status=odd", "hours=2", "after=x", "job=%00", "ticks=1", f"after={'9' * 18}-a"):
        assert owner.get(f"/runs?{bad}").status_code == 400


def test_idle_ticks_are_folded_and_each_is_counted_on_one_page(site, books, monkeypatch):
    ids = add_runs(books, *[{}, IDLE | {"contract": "watch"}] * 55, IDLE | {"in_inbox": True})
    owner = Visitor(site, "owner")

    first = owner.get("/runs")
    second = follow(owner, first, "Older")
    assert listed(first) + listed(second) == ids[::2]
    assert "watch: 49 idle ticks" in words(first) and "watch: 6 idle ticks" in words(second)
    assert listed(follow(owner, second, "idle ticks")) == ids[99::2]
    monkeypatch.setattr(run_list, "MOST_COUNTED", 10)
    assert "at least 10 idle ticks" in words(owner.get("/runs"))


def test_items_are_listed_under_their_parent_with_failures_first(site, books):
    parent = random_id()
    children = [{"cause": "item", "parent_id": parent, "item": {"key": f"k{n}"}} for n in range(7)]
    children[0] |= {"status": "failed", "outcome": "failed"}
    add_runs(books, *children, {"id": parent, "item_counts": {"left": 0}})
    owner = Visitor(site, "owner")

    page = owner.get("/runs")
    assert listed(page) == [parent]
    assert found(page, "//ul[@class='children']//span[1]/text()") == ["k0", "k6", "k5", "k4", "k3"]
    assert len(listed(follow(owner, page, "All 7 items"))) == 7


def test_the_lists_read_indexes_that_fit_their_filters(site, books):
    if books.store.has_hosts:
        pytest.skip("PostgreSQL plans by the size of the table.")
    owner, plans, after = Visitor(site, "owner"), [], Cursor(now(), "0").text

    def explain(_connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT"):
            plans.extend(cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters))

    sa.event.listen(site.client.store.engine, "before_cursor_execute", explain)
    for path, search in {
        f"runs?after={after}": "ix_runs_not_idle (principal=? AND created_at<?)",
        "runs?hours=1": "ix_runs_idle (principal=? AND created_at>?)",
        "runs?job=a": "ix_runs_not_idle_of_contract (principal=? AND contract=?)",
        "runs?status=failed": "ix_runs_with_status (principal=? AND status=?)",
        "runs?job=a&status=failed": "(principal=? AND contract=? AND status=?)",
        "inbox": "ix_runs_inbox_of_reader (reader=?)",
        "inbox/history": "ix_runs_answered_of_starter (principal=?)",
        "jobs": "ix_attempts_created_at (created_at>?)",
        "chat": "ix_sessions_of_principal (principal=?)",
    }.items():
        plans.clear()
        owner.get(f"/{path}")
        assert search in str(plans)


def test_a_long_run_is_shown_a_part_at_a_time_with_its_events_in_place(site, books):
    job, owner = books.start(), Visitor(site, "owner")
    books.write(events.note, job.id, "At the start.")
    books.write(add_steps, job.id, range(1, 61))
    books.write(events.note, job.id, "After sixty.")
    books.write(add_steps, job.id, range(61, 121), "x" * 3000 + "the-end")

    latest = owner.get(f"/runs/{job.id}")
    assert steps(latest) == [*range(101, 121)] and "the-end" not in latest.text
    earlier = follow(owner, latest, "Earlier")
    assert steps(earlier) == [*range(51, 101)] and "At the start." not in earlier.text
    assert "After sixty." in found(earlier, "//*[@id='step-60']/following::li")[0].text_content()
    assert "the-end" in owner.get(f"/runs/{job.id}/steps/61").text
    assert steps(owner.get(f"/runs/{job.id}?from=999")) == [120]

    whole = owner.get(f"/runs/{finish(job).id}?from=nonsense")
    assert steps(whole) == [*range(1, 51)] and "At the start." in whole.text
    assert not found(whole, "//*[@id='live']")
    for missing in ("steps/121", "steps/x", "agents/abc", "steps/1?agent=%00"):
        assert owner.get(f"/runs/{job.id}/{missing}").status_code == 404


def test_a_live_page_is_sent_again_only_once_its_run_has_gone_on(site, books, monkeypatch):
    monkeypatch.setattr(live_runs, "_SECONDS_FRESH", 10**12)
    job, owner = books.start(), Visitor(site, "owner")
    [stamp] = found(owner.get(path := f"/runs/{job.id}"), "//@data-stamp")
    seen = {"If-None-Match": stamp}

    assert owner.get(path, headers=seen).status_code == 304
    assert Visitor(site, "sam").get(path, headers=seen).status_code == 404
    books.write(add_steps, job.id, [1])
    assert steps(owner.get(path, headers=seen)) == [1]


def test_spend_is_shown_against_the_budget(site, books):
    job = books.start(budget={"usd": 0.5, "model_calls": 8, "time": "10m"})
    began = now() - timedelta(days=1)
    ended = {"counted_from": began, "ended_at": began + timedelta(seconds=90)}
    finish(job, micro_usd=250_000, model_calls=2, tool_calls=3, **ended)

    page = Visitor(site, "owner").get(f"/runs/{job.id}")
    for each in ("$0.25 of $0.50", "Model calls 2 of 8", "Tool calls 3 Time 1m30s of 10m"):
        assert each in words(page)
    assert found(page, "//rect[not(@class)]/@width") == ["50.0%", "25.0%", "15.0%"]


def test_only_whoever_started_a_run_sees_its_steps_or_acts_on_it(site, books):
    job = books.start()
    books.write(add_steps, job.id, [1])
    reader = Visitor(site, "reader")
    page = reader.get(path := f"/runs/{finish(job).id}")
    form = {"csrf": found(page, "//*[@name='csrf']/@value")[0], "key": "a"}

    assert not steps(page) and "Run again" not in buttons(page)
    for below in ("steps/1", "diff", f"agents/{transcript.id_for(job.id)}"):
        assert reader.get(f"{path}/{below}").status_code == 404
    for action in ("cancel", "again"):
        assert reader.post(f"{path}/{action}", data=form).status_code == 404


@pytest.mark.parametrize(
    ("name", "ui", "headers", "is_linked"),
    [
        ("owner", "http://127.0.0.1:8233", {}, True),
        ("owner", "http://127.0.0.1:8233", {"X-Forwarded-For": "192.0.2.1"}, False),
        ("owner", "http://127.0.0.1:8233", {"Referer": "https://home.test/runs"}, False),
        ("owner", "https://temporal.test", {"X-Forwarded-For": "192.0.2.1"}, True),
        ("sam", "https://temporal.test", {}, False),
    ],
)
def test_temporal_is_linked_for_who_can_use_it(
    site, books, monkeypatch, name, ui, headers, is_linked
):
    monkeypatch.setattr("perdure.service.temporal.cluster.ui_url", lambda settings: ui)
    page = Visitor(site, name).get(f"/runs/{books.start(principal=name).id}", headers=headers)
    assert (page.status_code, ui in page.text) == (200, is_linked)


def test_a_cancellation_may_be_sent_twice_or_too_late(site, books):
    job, late, owner = books.start(), books.start(), Visitor(site, "owner")
    page, stale = owner.get(f"/runs/{job.id}"), owner.get(f"/runs/{late.id}")

    for _ in range(2):
        assert "Cancelled. The service is down" in words(owner.press(page, "Cancel the run"))
    finish(late)
    assert "had ended already" in words(owner.press(stale, "Cancel the run"))
    assert (job.run.outcome, late.run.outcome) == ("cancelled", "succeeded")


def test_running_again_starts_one_run_and_respects_a_pause(served, user):
    user.model.script("Done.")
    by_hand, me = user.run()["id"], Visitor(served, user.name)
    page = me.get(f"/runs/{by_hand}")
    assert "is no longer a job" in words(me.press(page, "Run again"))

    user.apply()
    first, second = me.press(page, "Run again"), me.press(page, "Run again")
    again = first.url.path.rpartition("/")[2]
    assert first.url == second.url and again != by_hand
    assert user.wait(again)["report"] == "Done."

    user.cli("schedules", "pause", "job")
    assert "is paused" in words(me.press(me.get(f"/runs/{again}"), "Run again"))
    assert len(user.runs()) == 2


def test_the_owner_runs_a_file_again_with_its_inputs(served, user):
    user.name = "owner"
    user.model.script("Done.")
    fields = {"name": f"job-{random_id()}", "inputs": {"city": "string"}}
    earlier, me = user.run("--input", "city=Oslo", **fields)["id"], Visitor(served, "owner")

    again = me.press(me.get(f"/runs/{earlier}"), "Run again").url.path.rpartition("/")[2]
    assert again != earlier and user.wait(again)["inputs"] == {"city": "Oslo"}


def test_a_run_with_a_doubt_offers_the_ruling(site, books):
    job = books.start()
    books.doubt(job.ask_for()[1])
    assert "It did not happen" in words(Visitor(site, "owner").get(f"/runs/{job.id}"))
