"""What the pages show, and to whom."""

import re

from lxml import html

from perdure.core.errors import Layer
from perdure.core.states import RunStatus, Verdict
from perdure.effects import lifecycle
from perdure.schedules import post_run
from perdure.store import events, runs
from tests.gateway.web.visitor import Visitor, buttons, words


def finish(job, report="All is well.", **columns):
    def change(db):
        lifecycle.seal(db, job.id, RunStatus.SUCCEEDED, report=report)
        post_run.settle(db, job.id, job.contract)
        lifecycle.close(db, job.id)
        for name, value in columns.items():
            setattr(runs.get(db, job.id), name, value)

    job.books.write(change)
    return job


def test_what_may_have_been_billed_is_shown_apart(site, books):
    job = finish(books.start(), unknown_tokens=5000, unknown_micro_usd=63_000)
    owner = Visitor(site, job.run.principal)

    for path in (f"/runs/{job.id}", "/review"):
        assert "Up to 5,000 tokens / $0.0630 more may have been billed" in words(owner.get(path))


def test_a_reader_sees_the_report_and_not_the_ledger(site, books):
    job = books.start()
    books.done(job.ask_for(to="ops", body="the-arguments")[1], "the-result")
    reader = Visitor(site, "reader")
    assert reader.get(f"/runs/{job.id}").status_code == 404
    finish(job, "**Fine** <script>")

    own, theirs = Visitor(site, "owner").get(f"/runs/{job.id}"), reader.get(f"/runs/{job.id}")
    assert "the-arguments" in own.text and "the-result" in own.text
    assert "<strong>Fine</strong> &lt;script&gt;" in theirs.text
    plan = reader.get(f"/runs/{job.id}/undo")
    assert "send ops" in words(plan)
    assert not re.search("the-arguments|the-result|Temporal", theirs.text + plan.text)
    assert theirs.headers["content-security-policy"].startswith("default-src 'none'")


def test_another_principals_ids_are_not_found(site, books):
    sent, asking, doubting = finish(books.start()), books.start(authority={}), books.start()
    approval = asking.ask_for()[1].approval_id
    doubt = books.doubt(doubting.ask_for()[1])
    stranger = Visitor(site, "stranger")
    inbox = stranger.get("/inbox")
    [csrf] = html.fromstring(inbox.text).xpath("//input[@name='csrf']/@value")
    before, missing = books.rows(), words(stranger.get("/runs/0123456789abcdef"))

    waits = [f"/approvals/{approval}", f"/effects/{doubt.id}"]
    for path in (*waits, *(f"/runs/{sent.id}{p}" for p in ("", "/undo", "/undone")), "/runs/%00"):
        answer = stranger.get(path)
        assert (answer.status_code, words(answer)) == (404, missing)
    for path in (*waits, f"/runs/{sent.id}/verdict", f"/runs/{sent.id}/undo"):
        assert stranger.post(path, data={"csrf": csrf, "do": "deny"}).status_code == 404
    assert "Nothing waits for you" in words(inbox)
    assert "Nothing to review" in words(stranger.get("/review"))
    assert books.rows() == before


def test_a_named_approver_sees_the_call_and_no_more(site, books):
    job = books.start(authority={"approver": "kim"})
    _, effect = job.ask_for(to="ops\u202e<i>")
    kim, owner, path = Visitor(site, "kim"), Visitor(site, "owner"), "/approvals/"

    inbox = kim.get("/inbox")
    assert r"ops<mark>\u202e</mark>&lt;i&gt;" in inbox.text
    assert buttons(inbox) == ["Approve", "Deny this call"]
    assert kim.get(f"/runs/{job.id}").status_code == 404
    assert "kim is asked to approve send" in words(owner.get("/inbox"))
    assert buttons(owner.get(path + effect.approval_id)) == []

    books.backdate(books.approval(effect), "expires_at")
    assert "Nothing waits for you" in words(kim.get("/inbox"))
    assert "Expired" in words(kim.get(path + effect.approval_id))


def test_an_answer_while_the_service_is_down_is_said_to_be_stored(site, books):
    books.start(authority={}).ask_for()
    books.doubt(books.start().ask_for()[1])
    owner = Visitor(site, "owner")
    inbox = owner.get("/inbox")

    for button in ("Approve", "It happened"):
        assert "Your answer is stored" in words(owner.press(inbox, button))
    assert "Nothing waits for you" in words(owner.get("/inbox"))


def test_a_long_call_can_be_approved_only_where_all_of_it_shows(site, books):
    _, effect = books.start(authority={}).ask_for(to="x" * 50_000 + "the-end")
    owner = Visitor(site, "owner")

    inbox = owner.get("/inbox")
    assert (buttons(inbox), "send xxx" in words(inbox)) == ([], True)
    whole = owner.get(f"/approvals/{effect.approval_id}")
    assert "x" * 50_000 + "the-end" in whole.text and "Approve" in buttons(whole)


def test_a_rejection_needs_its_reason_and_may_be_sent_twice(site, books):
    job, reader = finish(books.start()), Visitor(site, "reader")
    page = reader.get(f"/runs/{job.id}")

    refused = reader.press(page, "Reject", why=" ")
    assert (refused.status_code, job.run.verdict) == (400, None)
    assert "needs its reason" in words(refused)
    assert "Shorten it" in words(reader.press(page, "Reject", why="é" * 10_001))
    for _ in range(2):
        assert "Rejected." in words(reader.press(page, "Reject", why="Too\r\nlong."))
    assert (job.run.verdict_why, job.run.verdict_by) == ("Too\nlong.", "reader")
    assert "Nothing waits for you" in words(reader.get("/inbox"))
    assert "job Rejected" in words(reader.get("/inbox/history"))


def test_a_failure_is_told_without_a_command_for_the_terminal(site, books):
    job = finish(books.start(), news=["failed"], failure_layer=Layer.TOOL, reason="It broke.")
    reader = Visitor(site, "reader")

    for path in ("/inbox", f"/runs/{job.id}"):
        said = words(reader.get(path))
        assert "It broke." in said and "perdure runs show" not in said


def test_a_long_inbox_comes_in_pages(site, books):
    made = {finish(books.start()).id for _ in range(53)}
    reader = Visitor(site, "reader")

    first = reader.get("/inbox?results=nonsense")
    [following] = html.fromstring(first.text).xpath("//a[@rel='next']/@href")
    pages = (first, reader.get(first.url.join(following)))
    listed = [re.findall(r"runs/(\w+)", page.text) for page in pages]
    assert (list(map(len, listed)), {*listed[0], *listed[1]}) == ([50, 3], made)


def test_review_gives_its_figures_as_bars_and_as_text(site, books):
    for verdict in (Verdict.ACCEPTED,) * 3 + (Verdict.REJECTED,):
        job = books.start()
        finish(job, verdict=verdict, opened_at=job.run.created_at, micro_usd=300_000)
    owner = Visitor(site, "owner")

    page = owner.get("/review?days=7")
    assert re.search("3 accepted ?1 rejected", words(page))
    assert "$1.20 spent, $0.40 for each accepted result" in words(page)
    widths = html.fromstring(page.text).xpath("//rect[@class='good' or @class='bad']/@width")
    assert widths == ["75.0%", "25.0%"]
    assert owner.get("/review?days=soon").status_code == 400


def test_the_style_is_served_and_the_pages_stay_out_of_the_api(site):
    anyone = Visitor(site)
    page = anyone.get("/runs/abc/undo")

    for address in html.fromstring(page.text).xpath("//link/@href"):
        assert anyone.get(page.url.join(address)).status_code == 200
    assert anyone.get("/static/guard.py").status_code == 404
    assert not [path for path in site.app.openapi()["paths"] if path.startswith("/inbox")]


def test_a_runs_page_lists_its_addresses_and_refusals(site, books):
    job = books.start()
    facts = {"key": "1", "by": "web_fetch", "sub_agent": False, "at": "2026-01-01T00:00:00+00:00"}
    addresses = [("https://a.test/?q=<b>", True)]
    books.write(events.add, job.id, events.EventKind.ADDRESSES, addresses=addresses, **facts)
    books.write(events.add, job.id, events.EventKind.REFUSAL, reason="It is private.", **facts)
    finish(job)

    own = words(Visitor(site, "owner").get(f"/runs/{job.id}"))
    assert "https://a.test/?q=<b>" in own and "It is private." in own
    assert "a.test" not in Visitor(site, "reader").get(f"/runs/{job.id}").text
