"""What two people each see of one job: evidence, doubts, verdicts, history and spend."""

import asyncio
import re
from datetime import timedelta

import pytest
from lxml import html

from perdure.client.home import overview
from perdure.core.clock import now
from perdure.core.errors import NotFound, UsageError
from perdure.core.states import EffectState, Verdict
from perdure.effects import compensation, ledger
from perdure.maintenance import pruning
from perdure.schedules import notifications
from perdure.store.tables import CheckResultRow
from tests.gateway.web.test_pages import finish
from tests.gateway.web.visitor import Visitor, buttons, words


def rows(page):
    return [
        " ".join(row.text_content().split()) for row in html.fromstring(page.text).find_class("row")
    ]


def sent(books, *to):
    job = books.start()
    intents = [job.ask_for(to=each) for each in to]
    for _, effect in intents:
        books.done(effect)
    return job, [intent for intent, _ in intents]


def begin_undo(job, intent):
    return job.books.admit(
        job.undo(intent, job.books.write(compensation.request_undo, job.id, False))
    )


def test_a_consumer_sees_the_final_evidence_and_not_the_ledger(site, books):
    job = books.start()
    books.done(job.ask_for(to="ops", body="the-arguments")[1], "the-result")
    for number, evidence in enumerate(["A draft was wrong.", "All 12 totals match."]):
        row = CheckResultRow(
            run_id=job.id,
            round=number,
            position=0,
            label="totals",
            passed=bool(number),
            evidence=evidence,
        )
        books.write(lambda db, row=row: db.add(row))
    finish(job)

    page = Visitor(site, "reader").get(f"/runs/{job.id}")
    assert "All 12 totals match." in words(page)
    assert not re.search("A draft was wrong|the-arguments|the-result", page.text)
    item = asyncio.run(site.client.acting_as("reader").inbox.open(job.id))
    assert [check.evidence for check in item.checks] == ["All 12 totals match."]


def test_a_consumer_reviews_only_the_runs_that_were_for_them(site, books):
    finish(books.start(), micro_usd=120_000)
    finish(books.start(consumer={"name": "kim", "decides": "x"}), micro_usd=7_000_000)
    finish(books.start(name="private", consumer={"name": "owner", "decides": "x"}))
    finish(books.start(principal="reader"), micro_usd=15_000)

    said = words(Visitor(site, "reader").get("/review"))

    assert re.search(r"Spend ?\$0.135 .* job run for you by owner \$0.120 job \$0.015 ", said)
    assert "private" not in said and "$7" not in said


@pytest.mark.parametrize(("authority", "asked"), [({}, "reader"), ({"approver": "kim"}, "kim")])
def test_whoever_approves_is_asked_about_a_doubt(site, books, authority, asked):
    job = books.start(authority={"alone": ["send"], **authority})
    effect = books.doubt(job.ask_for()[1])
    other = Visitor(site, "kim" if asked == "reader" else "reader")
    person, client = Visitor(site, asked), site.client.acting_as(asked)

    notice = books.read(notifications.build, job.id, notifications.topic_of(effect))
    assert f"{asked} or owner" in notice.text and f"{asked} or owner" in notice.markdown
    assert [each.id for each in asyncio.run(client.effects.newest(limit=9))] == [effect.id]
    assert "must rule on" in overview.of_home(client.settings, asked).pending[0].what
    assert other.get(f"/effects/{effect.id}").status_code == 404
    with pytest.raises(UsageError, match="Only owner can give a result"):
        asyncio.run(client.effects.resolve(effect.id, happened=True, as_of=None, result={"id": 1}))

    inbox = person.get("/inbox")
    assert f"runs/{job.id}" not in inbox.text
    person.press(inbox, "It happened")
    assert (books.effect(effect).state, books.effect(effect).ruled_by) == (EffectState.DONE, asked)
    assert rows(person.get("/inbox/history")) == ["job Ruled by you just now send ops happened."]


def test_a_ruling_gives_a_consumer_no_more_of_the_ledger(site, books):
    job, [plain] = sent(books, "ops")
    intent, effect = job.ask_for(to="dev")
    books.rule(books.doubt(effect), happened=False)
    books.done(books.admit(intent), "the-result")
    inbox = site.client.acting_as("reader").inbox

    assert books.effect(effect).result == "the-result"
    assert asyncio.run(inbox.doubt(effect.id)).effect.result is None
    with pytest.raises(NotFound):
        asyncio.run(inbox.doubt(plain.id))


def test_each_person_has_their_own_new_and_a_verdict_names_who_gave_it(site, books):
    job, owner, reader = finish(books.start()), Visitor(site, "owner"), Visitor(site, "reader")

    def is_new():
        return ["New" in rows(each.get("/inbox"))[0] for each in (owner, reader)]

    assert is_new() == [True, True]
    owner.get(f"/runs/{job.id}")
    assert is_new() == [False, True]
    assert "1 unread" in overview.of_home(site.client.settings, "reader").pending[0].what
    page = reader.get(f"/runs/{job.id}")
    assert is_new() == [False, False]

    reader.press(page, "Accept")
    assert "Accepted by reader" in rows(owner.get("/inbox/history"))[0]
    assert "Accepted by you" in rows(reader.get("/inbox/history"))[0]
    assert "Accepted by reader" in rows(owner.get("/runs"))[0]
    assert asyncio.run(site.client.runs.get(job.id)).verdict_by == "reader"
    for to in ("kim", "owner"):
        asyncio.run(site.client.inbox.route(job.id, to, overrule=True))
        assert "New" in rows(Visitor(site, to).get("/inbox"))[0]


def test_the_history_has_approvals_and_answers_among_the_reports(site, books):
    asks = [books.start(authority={}).ask_for(to=to)[1] for to in ("ops", "dev", "waits")]
    books.answer(asks[0], by="reader")
    finish(books.start())
    books.answer(asks[1], approved=False, reason="Not today.")
    reader = Visitor(site, "reader")

    assert rows(reader.get("/inbox/history")) == [
        "job Denied by owner just now send dev “Not today.”",
        "job New just now All is well.",
        "job Approved by you just now send ops",
    ]
    assert len(rows(reader.get("/inbox/history?only=answers"))) == 2
    token = asyncio.run(site.client.acting_as("reader").tokens.create("t")).token
    listed = reader.get("/v1/approvals?answered=true", headers={"Authorization": f"Bearer {token}"})
    assert [each["answered_by"] for each in listed.json()] == ["owner", "reader"]
    assert rows(Visitor(site, "stranger").get("/inbox/history")) == []
    for bad in ("only=x", "after=soon", "after=1-%00"):
        assert reader.get(f"/inbox/history?{bad}").status_code == 400


def test_the_pages_of_the_history_neither_skip_nor_repeat(site, books, monkeypatch):
    monkeypatch.setattr("perdure.gateway.web.paging.SIZE", 2)
    for number in range(3):
        finish(books.start(), f"report {number}")
        books.answer(books.start(authority={}).ask_for(to=str(number))[1])
    owner = Visitor(site, "owner")

    seen = rows(page := owner.get("/inbox/history"))
    while older := html.fromstring(page.text).xpath("//a[@rel='next']/@href"):
        seen += rows(page := owner.get(page.url.join(older[0])))

    assert [row.partition("just now ")[2] for row in seen] == [
        f"{kind} {number}" for number in (2, 1, 0) for kind in ("send", "report")
    ]


def test_a_row_tells_how_far_its_run_is_undone_and_the_consumer_learns_why_not(site, books):
    job, [first, second] = sent(books, "a", "b")
    finish(job)
    reader = Visitor(site, "reader")
    assert "ndo" not in rows(reader.get("/inbox"))[0]

    books.done(begin_undo(job, second), "{}")
    assert "Undone in part" in rows(reader.get("/inbox"))[0]
    books.write(ledger.failed, begin_undo(job, first), "It is locked.")
    assert "Undo failed" in rows(reader.get("/inbox"))[0]
    assert rows(reader.get(f"/runs/{job.id}/undone")) == ["send a It is locked.", "send b"]
    assert "It is locked." in words(reader.get(f"/runs/{job.id}"))
    books.done(begin_undo(job, first))
    assert "Undone just now" in rows(reader.get("/inbox"))[0]
    assert asyncio.run(site.client.runs.get(job.id)).undo == "undone"


def test_an_undo_in_doubt_leads_to_its_ruling(site, books):
    job, [intent] = sent(books, "ops")
    books.doubt(begin_undo(finish(job), intent))
    reader = Visitor(site, "reader")

    for path in ("undo", "undone"):
        page = reader.get(f"/runs/{job.id}/{path}")
        assert buttons(page) == ["It happened", "It did not happen"]
        assert "Did the undo of send ops happen?" in words(page)
        assert not re.search("Try again|perdure effects", words(page))

    assert buttons(reader.press(page, "It did not happen")) == ["Undo 1 effect"]
    assert books.effect(intent).reason == "reader ruled that the undo of send did not happen."


def test_a_pruned_run_opens_on_every_page(site, books):
    job, [intent] = sent(books, "ops")
    finish(job, micro_usd=250_000)
    books.done(begin_undo(job, intent))
    asyncio.run(site.client.acting_as("reader").inbox.answer(job.id, Verdict.ACCEPTED))
    finish(books.start())
    assert books.write(pruning.prune_run, job.id, now() + timedelta(days=1))

    for name in ("owner", "reader"):
        person = Visitor(site, name)
        assert "Undone just now Its report was pruned." in rows(person.get("/inbox/history"))[1]
        page = person.get(f"/runs/{job.id}")
        for fact in ("Succeeded", "Accepted by", "$0.25", "pruned"):
            assert fact in words(page)
        assert "changed nothing" not in words(page)
        for path in ("undo", "undone"):
            assert "The run was undone" in words(person.get(f"/runs/{job.id}/{path}"))
    assert "Rejected." in words(person.press(page, "Reject", why="It was wrong after all."))
