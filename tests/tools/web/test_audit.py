"""A run's record lists every address that it fetched, and every call that was refused."""

from perdure.cli.render import session_log
from perdure.client.runs import audit_views
from perdure.client.sessions import export
from perdure.core import audit
from perdure.store import effects, runs
from perdure.tools.browser.requests import RequestLog
from tests.support.conversations import converse, is_sub_agent
from tests.support.model_server import call
from tests.tools.web.site import Site


def test_runs_show_lists_addresses_and_refusals(user, site):
    page, feed = site.put("/page", "Hi", "text/plain"), site.put("/feed", "News", "text/plain")
    user.env["FEED_TOKEN"] = secret = "for-the-feed-81c2"
    with Site() as other:
        site.redirect("/moved", page)
        site.redirect("/away", f"{other.url}/in")
        moved, away = (page.replace("/page", path) for path in ("/moved", "/away"))
        calls = (
            call("web_fetch", url=moved),
            call("web_fetch", url=away),
            call("read_file", path="../outside"),
            call("read_file", path="missing"),
            call("write_file", path=".git/config", content=""),
            call("write_file", path="no.txt", content=""),
            call("terminal", command="ls"),
            call("delegate_task", tasks=[{"goal": "Look."}]),
            "Done.",
        )

        def respond(request):
            script = (call("web_fetch", url=page), "Seen.") if is_sub_agent(request) else calls
            return script[sum(turn.role == "assistant" for turn in request.turns)]

        user.model.respond = respond
        run = user.run(
            tools=["web_fetch", "files", "delegate_task"],
            sources=[{"url": feed + "?key={secret.FEED_TOKEN}", "required": False}, {"url": feed}],
            instructions=f"Read {moved} and {away} and {page}",
            authority={"refuse": {"tool": "write_file", "when": {"path": "no.txt"}}},
        )

    listed = [(each["address"], each["refused"], each["sub_agent"]) for each in run["addresses"]]
    assert sorted(listed[:2]) == [
        (feed, False, False),
        (f"{feed}?key=[secret:FEED_TOKEN]", False, False),
    ]
    assert listed[2:] == [
        *((url, False, False) for url in (moved, page, away)),
        (f"{other.url}/in", True, False),
        (page, False, True),
    ]
    assert [each["call"] for each in run["refusals"]] == [
        f"web_fetch {away}",
        "read_file ../outside",
        "write_file .git/config",
        "write_file no.txt",
        "terminal ls",
    ]
    shown = " ".join(user.cli("runs", "show", run["id"]).out.split())
    assert f"{other.url}/in refused, web_fetch" in shown and f"{page} sub-agent: web_fetch" in shown
    assert "terminal ls There is no tool `terminal`" in shown and secret not in shown


async def test_a_sessions_record_has_them_too(user, talker, site):
    url = site.put("/a", "Hello", "text/plain")
    calls = [call("terminal", command="echo x > .bashrc"), call("web_fetch", url=url)]
    converse(user.model, {f"Look at {url}": calls})
    me = talker(web={"private_hosts": [site.host]})
    turn = await me.say(f"Look at {url}")

    record = await me.client.sessions.record(me.session)
    assert [(each.address, each.run) for each in record.addresses] == [(url, turn.id)]
    for text in ("\n".join(map(str, session_log.whole(record))), export.markdown(record)):
        addresses, _, refused = text.partition("Addresses")[2].partition("Refused")
        assert url in addresses and "It needs approval for .bashrc" in refused


async def test_a_browsers_requests_take_the_fate_of_their_connections():
    class Recorder(audit.Recorder):
        async def addresses(self, refused_by_address):
            seen.update(refused_by_address)

        async def refusal(self, reason):
            reasons.append(reason)

    log, seen, reasons = RequestLog(), {}, []
    await log.flush(Recorder())
    for url, is_page in (("https://a.test/", True), ("https://b.test/x", True), ("data:,", False)):
        log.request(url, is_page=is_page)
    log.connection("a.test", 443)
    log.connection("b.test", 443, refusal="No.")
    log.connection("socket.test", 8443)
    await log.flush()
    assert seen == {"https://a.test/": False, "https://b.test/x": True, "socket.test:8443": False}
    assert reasons == ["No."]


def test_a_commands_hosts_are_listed_even_once_its_call_has_returned(user, site):
    url = site.put("/a", "Hello", "text/plain")
    later = f"until rm go 2>/dev/null; do sleep 0.02; done; curl -s {url}; touch done"
    user.model.script(
        call("terminal", command=later, background=True),
        call("terminal", command="touch go; until test -e done; do sleep 0.02; done"),
        "Done.",
    )
    run = user.run(tools="terminal", authority={"alone": "terminal", "network": [site.host]})
    assert [(each["address"], each["refused"]) for each in run["addresses"]] == [(site.host, False)]


def test_the_hosts_in_a_receipt_are_listed_only_if_it_is_a_commands(books):
    job = books.start()
    books.done(job.ask_for(to="ops", body="Hello")[1], "Sent.")

    def listed(db, prepared):
        [effect] = ledger = effects.of_run(db, job.id)
        effect.prepared = prepared
        effect.receipt = {"hosts": ["a.test:443"], "refused_hosts": ["b.test:80"]}
        addresses, _ = audit_views.of_run(db, runs.get(db, job.id), ledger)
        return {each.address: each.refused for each in addresses}

    assert books.write(listed, {}) == {}
    assert books.write(listed, {"supervised": True}) == {"a.test:443": False, "b.test:80": True}
