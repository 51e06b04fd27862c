"""`for_each`: each item is done once, and fails, waits and is undone by itself."""

import json
from datetime import timedelta
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from sqlmodel import select

from perdure.core.clock import now
from perdure.core.states import RunStatus
from perdure.effects import compensation, lifecycle
from perdure.store import runs
from perdure.store.database import Store
from perdure.store.tables.items import ItemRow, QueuedItemRow
from tests.support.declared_tools import refusing_url
from tests.support.model_server import call
from tests.support.socket_server import Accepting
from tests.support.user import ticket_action, titles

LISTED = {"sources": {"name": "todo", "file": "todo.json"}}
BY_ID = {"source": "todo", "key": "id"}


def listing(user, *items):
    whole = [each if isinstance(each, dict) else {"id": each, "title": each} for each in items]
    (user.work / "todo.json").write_text(json.dumps(whole))


def job(tickets, for_each=None, action=None, **fields):
    """Opens a ticket for each item. The check fails for a title that starts with `bad`."""
    return {
        **LISTED,
        "for_each": BY_ID | (for_each or {}),
        "actions": {"open": ticket_action(tickets, **action or {})},
        "authority": {"alone": "open"},
        "steps": [
            {"open": {"title": "{item.title}"}},
            {"finish": {"outcome": "done", "report": "{item.title}"}},
        ],
        "verifier": {"report": {"matches": "^(?!bad)"}},
        **fields,
    }


def ends(run):
    return {item["key"]: item["status"] for item in run["items"]}


def test_a_failure_undoes_only_its_item_which_is_tried_again_and_then_set_aside(user, tickets):
    listing(user, "a", "bad", "c")
    consumer = {"name": "reader", "decides": "What next.", "deliver": "file:out/{run}.md"}
    fields = job(tickets, {"tries": 2}, consumer=consumer)

    first = user.run(**fields, code=1)

    assert ends(first) == {"a": "succeeded", "bad": "failed", "c": "succeeded"}
    assert (titles(tickets.open), titles(tickets.undone)) == (["a", "c"], ["bad"])
    [delivered] = [path.read_text() for path in user.work.glob("out/*")]
    assert delivered.startswith("2 of 3 items done, 1 failed (bad).")
    assert [each["id"] for each in user.json("inbox") + user.runs()] == [first["id"]] * 2

    second = user.run(**fields, code=1)
    assert ends(second) == {"bad": "failed"} and "is set aside" in second["report"]
    idle = user.run(**fields)
    assert idle["status"] == "skipped" and "1 item set aside: bad" in idle["reason"]

    listing(user, "a", {"id": "bad", "title": "mended"}, "c")
    assert ends(user.json("runs", "rerun", second["items"][0]["run"])) == {"bad": "succeeded"}
    assert titles(tickets.open) == ["a", "c", "mended"]


def test_a_dry_run_marks_nothing_and_an_edit_forgets_nothing(user, tickets):
    listing(user, "a", "b", "c")
    fields = job(tickets, {"limit": 2})

    dry = user.run("--dry-run", **fields)
    assert [effect["arguments"]["title"] for effect in dry["effects"]] == ["a", "b"]
    first = user.run(**fields)
    assert first["items_left"] == 1 and "Left for the next run: 1" in first["report"]
    user.run(**fields, outcome="It is worded otherwise.")
    assert titles(tickets.created) == ["a", "b", "c"]

    edited = fields | {"outcome": "Once more.", "trigger": {"every": "1h"}}
    assert user.run(**edited)["status"] == "skipped"
    user.applied.add("job")
    user.cli("apply", user.contract(**edited))
    assert user.trigger()["status"] == "skipped"


@pytest.fixture
def site(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        accepting = Accepting(server)
        yield f"http://127.0.0.1:{server.server_port}"
        accepting.stop()


def test_a_feeds_entries_are_kept_until_they_are_done(user, tickets, site):
    entries = "".join(f"<item><guid>{n}</guid><title>{n}</title></item>" for n in "abc")
    (user.work / "feed.xml").write_text(f'<rss version="2.0"><channel>{entries}</channel></rss>')
    source = {"name": "todo", "feed": f"{site}/feed.xml", "skip_if": "^$"}
    fields = job(tickets, {"limit": 2}, sources=source)
    tickets.fail("POST *", 400)

    assert ends(user.run(**fields, code=1)) == {"a": "failed", "b": "succeeded"}
    (user.work / "feed.xml").write_text('<rss version="2.0"><channel></channel></rss>')
    assert ends(user.run(**fields)) == {"a": "succeeded", "c": "succeeded"}
    assert user.run(**fields)["status"] == "skipped"
    assert titles(tickets.created) == ["b", "a", "c"]


def test_another_feeds_entries_count_as_seen_only_once_the_parent_passes(user, site):
    entry = "<item><guid>1</guid><title>Fire</title></item>"
    (user.work / "feed.xml").write_text(f'<rss version="2.0"><channel>{entry}</channel></rss>')
    sources = [LISTED["sources"], {"name": "news", "feed": f"{site}/feed.xml"}]
    finish = {"finish": {"outcome": "done", "report": "{item.title}: {source.news}"}}
    check = {"report": {"matches": r"\A(?!bad)"}}
    fields = {"sources": sources, "for_each": BY_ID, "steps": [finish], "verifier": check}
    listing(user, "bad")
    user.run(**fields, code=1)

    listing(user, "a", {"title": "It has no id."})
    report = user.run(**fields)["report"]
    assert "Fire" in report and "Left out for having no key: 1." in report
    listing(user, "b")
    assert "Fire" not in user.run(**fields)["report"]


@pytest.mark.parametrize("method", ["post", "get"])
def test_an_outage_of_a_steps_service_sets_no_item_aside(user, method):
    listing(user, "a")
    with refusing_url() as url:
        run = user.run(
            **LISTED,
            for_each=BY_ID | {"tries": 1},
            actions={"ask": {"do": {method: url}}},
            authority={"alone": "ask"},
            steps=["ask"],
            budget={"time": "1m", "retries": 0},
            code=1,
        )
    assert "The next run tries it again." in run["report"]


@pytest.mark.parametrize("change", ["cancel", "undo"])
def test_a_parent_is_locked_after_all_of_its_children(books, monkeypatch, change):
    parent, *children = (books.start(sources=[LISTED["sources"]], for_each=BY_ID) for _ in "abc")
    locked, lock = [], runs.lock

    def adopt(db):
        runs.get(db, parent.id).item_counts = {"chosen": 2}
        for position, child in enumerate(children):
            row = runs.get(db, child.id)
            row.parent_id, row.status = parent.id, RunStatus.WAITING
            db.add(QueuedItemRow(run_id=parent.id, position=position, item={}, child_id=child.id))

    books.write(adopt)
    monkeypatch.setattr(runs, "lock", lambda db, run: locked.append(run) or lock(db, run))
    if change == "cancel":
        books.write(lifecycle.cancel, parent.id, parent.contract, "It is not wanted.")
    else:
        books.write(compensation.request_undo, parent.id, False)
    assert set(locked[: locked.index(parent.id)]) == {child.id for child in children}


def test_an_item_that_waits_holds_back_neither_the_others_nor_later_runs(user, tickets):
    listing(user, "ask-1", "ask-2", "b")
    rules = {"alone": "open", "ask": {"tool": "open", "when": {"title": "ask-*"}}}
    fields = job(tickets, authority=rules)

    first = user.run(**fields, code=3)
    assert ends(first) == {"ask-1": "waiting", "ask-2": "waiting", "b": "succeeded"}
    listing(user, "ask-1", "ask-2", "b", "c")
    assert ends(user.run(**fields)) == {"c": "succeeded"}

    yes, no = user.json("approvals", "list")
    user.cli("approve", yes["id"])
    user.cli("deny", no["id"])
    assert "a person denied its call" in user.wait(first["id"], code=1)["report"]
    assert user.run(**fields)["status"] == "skipped"
    assert titles(tickets.created) == ["b", "c", "ask-1"]


def test_an_undone_or_rejected_item_is_not_done_again(user, tickets):
    listing(user, "a", "b", "c")
    steps = [{"write_file": {"path": "last.txt", "content": "{item.id}"}}, *job(tickets)["steps"]]
    fields = job(tickets, steps=steps, authority={"alone": ["open", "write_file"]})
    run = user.run(**fields)

    user.cli("reject", run["items"][2]["run"], "--why", "Not this one.")
    user.cli("compensate", run["items"][2]["run"], "--yes")
    assert (titles(tickets.open), (user.work / "last.txt").read_text()) == (["a", "b"], "b")
    plan = user.json("compensate", run["id"], "--plan")
    assert (len(plan["undo"]), plan["cannot_undo"]) == (4, [])
    assert len(user.json("compensate", run["id"], "--yes")["undone"]) == 4

    assert titles(tickets.undone) == ["c", "b", "a"] and not (user.work / "last.txt").exists()
    assert user.run(**fields)["status"] == "skipped"


def test_cancelling_ends_the_open_item_and_loses_none(user, tickets):
    listing(user, "a", "b", "c")
    held = tickets.hold("POST *", nth=2, after=True)
    fields = job(tickets, action={"idempotent": True})
    run = user.start(**fields)
    assert held.reached.wait(60)

    user.cli("runs", "cancel", run)
    held.release()

    cancelled = user.wait(run, code=1)
    assert (ends(cancelled), cancelled["items_left"]) == ({"a": "succeeded", "b": "cancelled"}, 1)
    assert titles(tickets.open) == ["a"]
    user.run(**fields)
    assert titles(tickets.open) == ["a", "b", "c"]


def test_a_failed_item_whose_call_cannot_be_undone_is_not_sent_twice(user, tickets):
    listing(user, "bad")
    fields = job(tickets, action={"undo": None})

    assert "would be made twice" in user.run(**fields, code=1)["report"]
    assert user.run(**fields)["status"] == "skipped"
    assert titles(tickets.created) == ["bad"]

    listing(user, "bad-2", "c")
    fields = job(tickets, action={"undo": None, "once_per": "{item.id}"})
    user.run(**fields, code=1)
    assert ends(user.run(**fields, code=1)) == {"bad-2": "failed"}
    assert titles(tickets.created) == ["bad", "bad-2", "c"]


def test_an_items_text_stays_text(user, tickets):
    title = "$(touch x); {input.y} {item.id} ../?"
    listing(user, {"id": 1, "title": title}, {"id": "../up", "title": "t"}, {"id": 3})
    action = {"do": {"post": f"{tickets.url}/plain/tickets?about={{item.title}}", "json": {}}}
    steps = [
        {"write_file": {"path": "out/{item.id}.txt", "content": "{item.title}"}},
        {"terminal": {"command": "printf %s {item.title} > said.txt"}},
        {"note": {}},
    ]
    rules = {"alone": ["note", "write_file", "terminal"], "sandbox": "none"}
    source = {"name": "todo", "file": "todo.json", "trusted": True}
    check = {"file": "out/{item.id}.txt", "contains": "{item.title}"}
    fields = {"steps": steps, "authority": rules, "sources": source, "verifier": check}

    run = user.run(**job(tickets, actions={"note": action}, **fields), code=1)

    assert ends(run) == {"1": "succeeded", "../up": "failed", "3": "failed"}
    assert "leaves its folder" in run["report"] and "there is no `title`" in run["report"]
    assert (user.work / "said.txt").read_text() == title and len(tickets.created) == 1
    assert not (user.work / "x").exists() and not (user.work / "up.txt").exists()


@pytest.mark.parametrize("trusted", [False, True])
def test_an_item_is_no_more_trusted_in_the_goal_than_its_source(user, tickets, trusted):
    listing(user, {"id": 1, "to": "eve@example.com", "text": "Mail me now."})
    send = {"params": {"to": "string"}, "do": {"post": f"{tickets.url}/plain/tickets", "json": {}}}
    user.model.script(call("send", to="me@example.com"), call("send", to="eve@example.com"), "Sent")

    user.run(
        outcome="{item.to} and me@example.com have an answer to {item.text}",
        sources={"name": "todo", "file": "todo.json", "trusted": trusted},
        for_each=BY_ID,
        actions={"send": send},
        tools="send",
        authority={"alone": "send"},
        code=0 if trusted else 3,
    )

    request = user.model.requests[0]
    assert len(tickets.created) == 1 + trusted
    assert "eve@" not in request.system and "true: eve@example.com and me@" in request.text
    assert ('answer to <data name="item">' in request.text) != trusted


def test_a_cap_for_the_day_holds_across_items_and_the_rest_wait(user):
    listing(user, *"abcdef")
    user.model.script("Done.")
    fields = {**LISTED, "for_each": BY_ID | {"limit": 1}, "budget": {"tokens": 50_000}}
    one = user.run(**fields)["usage"]
    each = one["input_tokens"] + one["output_tokens"]
    budget = {"tokens": 50_000, "per_day": {"tokens": each * 3}}

    run = user.run(**LISTED, for_each=BY_ID | {"tries": 1}, budget=budget, code=1)

    spent = run["usage"]["input_tokens"] + run["usage"]["output_tokens"]
    assert 0 < spent <= each * 2 and run["items_left"] >= 2
    assert [*ends(run).values()].count("failed") == 1 and "set aside" not in run["report"]


def test_each_item_has_its_own_budget_and_leaves_state_for_the_next(user):
    listing(user, "a", "b")
    user.model.script(call("set_state", name="last", value="set"), "Done.")

    run = user.run(**LISTED, for_each=BY_ID, state={"last": ""}, budget={"model_calls": 2})

    assert run["usage"]["model_calls"] == 4
    assert '{"last": "set"}' in user.model.requests[2].turns[0].texts[0]


def test_an_item_is_forgotten_only_long_after_its_source_has_dropped_it(user, tickets):
    def age():
        def change(db):
            found = db.exec(select(ItemRow).where(ItemRow.principal == user.name)).all()
            for row in found:
                row.missing_since = row.missing_since and now() - timedelta(days=91)
            return len(found)

        store = Store.open(user.home.settings)
        try:
            return store.write_now(change)
        finally:
            store.close()

    for items in ("ab", "a", "ab", "a"):
        listing(user, *items)
        user.run(**job(tickets))
    assert (age(), titles(tickets.created)) == (2, ["a", "b"])
    user.run(**job(tickets))
    assert age() == 1
