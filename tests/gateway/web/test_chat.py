"""/chat with no script, on a real worker."""

import asyncio
import io
import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from lxml import html
from PIL import Image

from perdure.client import Client
from perdure.client.access.pairing import LEAST_TOOLS
from perdure.client.access.sign_ins import SignIns
from perdure.client.sessions import pages, web_user
from perdure.core.errors import NotFound, UsageError
from perdure.core.ids import OWNER, derived_id, random_id
from perdure.gateway.chat import files
from perdure.sessions import inbox
from perdure.store import pairings, transcript
from perdure.store.tables import SessionRow
from perdure.store.tables.pairings import PairingRow
from tests.gateway.web.visitor import Visitor, buttons, words
from tests.support.conversations import converse
from tests.support.model_server import Gate, call, say
from tests.support.waiting import wait_for


@pytest.fixture
def anyone_may_chat(monkeypatch):
    """The home is shared, so its settings cannot name this test's principal."""
    monkeypatch.setattr(web_user, "needs_no_pairing", lambda *_: True)


@pytest.fixture
def me(user, served, anyone_may_chat):
    converse(user.model)
    return Visitor(served, user.name)


def send(me, page, text, *uploads, **fields):
    """As a browser sends the composer, which always has a part for the files."""
    form = html.fromstring(page.text).get_element_by_id("composer")
    parts = [("files", each) for each in uploads or [("", b"")]]
    data = dict(form.form_values()) | {"text": text} | fields
    return me.post(page.url.join(form.action), data=data, files=parts)


def showing(me, page, button):
    return wait_for(lambda: button in buttons(again := me.get(page.url)) and again)


def answered(me, page, text, *uploads):
    return showing(me, send(me, page, text, *uploads), "Undo")


def found(page, xpath):
    return html.fromstring(page.text).xpath(xpath)


def workspace(served, user):
    return asyncio.run(web_user.start(served.client.acting_as(user.name), "")).workspace


@contextmanager
def streaming(me, page):
    with me.stream("GET", page.url.join(found(page, "//@data-events")[0])) as stream:
        lines = (line for line in stream.iter_lines() if line.startswith("data: "))
        yield (json.loads(line.removeprefix("data: "))["html"] for line in lines)


def test_a_message_counts_once_and_its_conversation_is_the_persons_own(user, served, me):
    start = me.get("/chat", params={"text": "</textarea><b>Hi"})
    assert found(start, "//textarea")[0].value.strip() == "</textarea><b>Hi"
    assert "No conversations yet" in words(me.get("/chat"))

    first, second = (send(me, start, "<script>x</script> **Hi**") for _ in range(2))
    assert first.url == second.url
    page = showing(me, first, "Undo")
    assert len(user.model.requests) == 1
    assert found(page, "//main//strong/text()") == ["Hi"]
    assert not found(page, "//main//script")
    assert f"sent by {user.name} from the web app" in str(user.model.requests[0].body)

    send(me, page, "One")
    showing(me, page, "Undo")
    assert "Re: Two" in words(answered(me, page, "Two"))  # As after the Back button.
    [session] = user.json("sessions", "list")
    assert session["turns"] == 3

    sam = Visitor(served, f"sam-{user.name}")
    assert session["id"] not in sam.get("/chat").text
    for path in ("chat/{}", "chat-events/{}", "chat/{}/images/1/0"):
        assert sam.get(path.format(session["id"])).status_code == 404
    fields = dict(found(sam.get("/chat"), "//form[@id='composer']")[0].form_values())
    assert sam.post(page.url, data=fields | {"text": "Mine"}).status_code == 404
    assert send(me, page, "Forged", csrf="0").status_code == 403


def test_files_go_in_within_limits_and_an_error_keeps_the_text(user, served, me, monkeypatch):
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    uploads = ("../a b.csv", bytes(2 * 2**20)), ("p.png", picture.getvalue())
    page = answered(me, me.get("/chat"), "Look.", *uploads)

    [saved] = (workspace(served, user) / "received").iterdir()
    assert saved.name.endswith("-a_b.csv")
    assert f"received/{saved.name}" in words(page)
    [address] = found(page, "//main//img/@src")
    assert me.get(page.url.join(address)).content == picture.getvalue()

    monkeypatch.setattr(files, "LARGEST_FILE", 4)
    for text, sent, why in [
        ("Big", [("big.bin", b"12345")], "big.bin is over the limit"),
        ("Many", [("a", b"1")] * 11, "may have 10 files"),
        ("/usage", [("a", b"1")], "takes no files"),
        ("x" * 100_001, [], "100,000 characters"),
        ("/nope", [], "There is no command /nope"),
    ]:
        refused = send(me, page, text, *sent)
        assert (refused.status_code, found(refused, "//textarea")[0].value.strip()) == (400, text)
        assert why in words(refused)
    assert len(user.model.requests) == 1


def test_a_sent_file_is_only_a_download_and_undo_takes_back_one_turn(user, served, me):
    content = "<script>alert(1)</script>\n"
    calls = [call("write_file", path="é.html", content=content), call("send_file", path="é.html")]
    converse(user.model, {"Make it.": [*calls, call("send_file", path="b.txt")]})
    ((folder := workspace(served, user)) / "b.txt").write_text("Sent.")
    earlier = answered(me, me.get("/chat"), "Hello.")
    page = answered(me, earlier, "Make it.")

    [diff] = found(page, "//a[@class='changes']/@href")
    assert f"+{content.strip()}" in words(me.get(page.url.join(diff)))
    address, changed = map(page.url.join, found(page, "//a[starts-with(., 'Download')]/@href"))
    got = me.get(address)
    assert (got.text, got.headers["content-type"]) == (content, "application/octet-stream")
    assert got.headers["content-disposition"] == "attachment; filename*=UTF-8''%C3%A9.html"
    assert got.headers["x-content-type-options"] == "nosniff"
    assert Visitor(served, f"sam-{user.name}").get(address).status_code == 404
    (folder / "b.txt").write_text("Not what was sent.")
    assert me.get(changed).status_code == 410

    assert "no longer the last turn" in words(me.press(earlier, "Undo"))
    for _ in range(2):
        me.press(page, "Undo")
        after = showing(me, page, "Undo")
    assert words(after).count("Taken back") == 1
    assert not (folder / "é.html").exists()
    assert me.get(address).status_code == 404


def test_a_question_is_answered_in_place_and_a_reminder_arrives(user, me):
    asks = call("clarify", question="When?", choices=["Now", "Later"])
    converse(user.model, {"Remind me.": [asks, call("remind", text="Tea!", after="1s")]})
    page = showing(me, send(me, me.get("/chat"), "Remind me."), "Now")

    with streaming(me, page) as frames:
        assert me.press(page, "Now").url.path == page.url.path
        assert any("Reminder</a>: Tea!" in each for each in frames)
    assert "the web app's Inbox" in user.told()[-1]
    assert "Tea!" in words(me.get("/inbox"))


def test_what_is_typed_answers_a_question_once_and_approves_nothing(user, served, me):
    (workspace(served, user) / ".env").write_text("SHOP_KEY=in-the-project-3d9e\n")
    converse(
        user.model, {"Ask.": [call("clarify", question="When?"), call("send_file", path=".env")]}
    )
    asks = showing(me, send(me, me.get("/chat"), "Ask."), "Send answer")
    assert "The agent has a question" in words(me.get("/inbox"))

    send(me, asks, "Monday")
    page = showing(me, asks, "Approve")
    assert "The answer: Monday" in found(page, "//*[@class='mine']/p/text()")
    send(me, asks, "Monday")
    assert "Use Approve or Deny" in words(send(me, page, "Yes!"))
    assert "Approve" in buttons(me.get(page.url))
    assert [each["turns"] for each in user.json("sessions", "list")] == [1]


def test_a_sign_in_alone_allows_no_chat_and_the_page_says_what_is_missing(site, store_settings):
    sam, refusal = Visitor(site, "sam"), "You have not been given the use of the chat."
    assert refusal in words(page := sam.get("/chat"))
    assert refusal in words(send(sam, page, "Hello"))

    store_settings.config_file.write_text("serve: {chat_users: [sam]}")
    assert "No model is set." in words(sam.get("/chat"))
    assert refusal in words(Visitor(site, "kim").get("/chat"))


@pytest.mark.parametrize("accepted", ["text/html", "application/json"])
def test_a_form_over_the_limit_is_refused_as_the_sender_can_read_it(site, accepted):
    sent = Visitor(site, OWNER).post(
        "/memory", content=bytes(2**20 + 1), headers={"accept": accepted}
    )
    assert (sent.status_code, sent.headers["content-type"].partition(";")[0]) == (413, accepted)


def test_a_reply_under_way_is_shown_again_and_can_be_steered_and_stopped(user, me):
    slow = [say("Half of it, " * 20).held(Gate(), mid_stream=True)]
    look = [call("todo").held(gate := Gate())]
    converse(user.model, {"Slow.": slow, "Look.": look})
    page = send(me, me.get("/chat"), "Slow.")

    for _ in range(2):
        with streaming(me, page) as frames:
            assert any("Half of it" in each for each in frames)
    page = me.get(page.url)
    assert "Half of it" in words(page)
    me.press(page, "Stop")
    page = showing(me, page, "Undo")
    assert "Half of it" in words(page)
    assert words(page).count("It was stopped.") == 1

    page = send(me, page, "Look.")
    assert gate.reached.wait(60)
    assert "Waits for its turn" in words(send(me, page, "In French.", busy="steer"))
    gate.release()
    assert words(showing(me, page, "Undo")).count("In French.") == 2  # With the reply.
    [session] = user.json("sessions", "list")
    *_, steer, _ = said = user.json("sessions", "show", session["id"])["messages"]
    assert next(each["text"] for each in said if each["turn"] == steer["turn"]) == "Look."


@pytest.mark.parametrize("how", ["signed out", "revoked", "stopping"])
def test_a_stream_ends(user, served, me, how):
    page = send(me, me.get("/chat"), "/tools off files")
    with streaming(me, page) as frames:
        assert "From the next message on, off" in next(frames)
        if how == "signed out":
            me.press(page, "Sign out")
        elif how == "revoked":
            asyncio.run(SignIns(served.client.acting_as(user.name)).end_all())
        else:
            served.app.state.stopping.set()
        assert list(frames) == []


def test_commands_and_pages_of_a_conversation_from_elsewhere(user, served, me, monkeypatch):
    monkeypatch.setattr(pages, "STEPS_IN_A_PAGE", 1)

    async def begin():
        client = Client(served.client.settings, user.name)
        session = await client.conversations.create(workspace_path)
        await client.conversations.outcome(await client.conversations.send(session, "First."))

    workspace_path = workspace(served, user)
    asyncio.run(begin())
    listed = me.get("/chat")
    page = answered(me, me.get(found(listed, "//main//a[@class='row']/@href")[0]), "Second.")

    assert "Re: First." not in words(page)
    earlier = me.get(page.url.join(found(page, "//a[@rel='prev']/@href")[0]))
    assert "Re: First." in words(earlier)
    assert "Second." not in words(earlier)
    assert "terminal" not in words(send(me, page, "/tools"))
    assert "tool is off here" in words(send(me, page, "/shell true"))
    assert "There is no command" in words(send(me, page, "/contract"))
    assert send(me, page, "/branch").url == send(me, page, "/branch").url != page.url
    assert "This is a new session." in words(send(me, page, "/new"))
    send(me, page, "/background Third.")
    wait_for(lambda: "is done: Re: Third." in words(me.get(page.url)))


async def test_anyone_but_the_owner_has_the_rights_of_a_pairing(store, store_settings, tmp_path):
    host = Client.in_service(store_settings)

    def add(db, principal, folder, profile="default"):
        own = transcript.id_for(session := random_id())
        where = {"workspace": str(folder), "profile": profile, "turn_count": 1}
        inbox.open_session(
            db, SessionRow(id=session, principal=principal, transcript_id=own, **where)
        )
        return session

    async def rights(name):
        active = await web_user.start(host.acting_as(name), "key")
        recorded = await store.read(active.remote.hold_pairing)
        is_confined = await store.read(pairings.is_confined, recorded)
        return active.remote.pairing.tools, is_confined, Path(active.workspace)

    assert (await rights(OWNER))[:2] == (None, False)
    store_settings.config_file.write_text("serve: {chat_users: [sam]}")
    assert (await rights("sam"))[:2] == ([*LEAST_TOOLS], True)
    with pytest.raises(UsageError, match="no longer paired"):
        await rights("telegram:7")
    names = dict.fromkeys(["id", "channel", "account", "name", "chat", "principal"], "sam")
    row = PairingRow(**names, profile="default", workspace=str(tmp_path), tools=["todo"])
    await store.write(lambda db: db.add(row))
    assert await rights("sam") == (["todo"], True, tmp_path)

    sam, owner = host.acting_as("sam"), host.acting_as(OWNER)
    own = await store.write(add, "sam", tmp_path)
    for place in [(tmp_path.parent,), (tmp_path, "work")]:
        with pytest.raises(NotFound):
            await web_user.resume(sam, await store.write(add, "sam", *place))
        await web_user.resume(owner, await store.write(add, OWNER, *place))
    assert [each.id for each in await web_user.listed(sam, 1)] == [own]
    assert len(await web_user.listed(owner, 10)) == 2

    of_group = await store.write(add, OWNER, tmp_path)
    await store.write(lambda db: setattr(db.get(SessionRow, of_group), "shared_in", "slack:C1"))
    with pytest.raises(NotFound):
        await web_user.resume(owner, of_group)
    limited_pairing = host.settings.home.resolve() / "workspaces" / derived_id(OWNER, "default")
    assert (await rights(OWNER))[2] != limited_pairing

    link = (await SignIns(sam).link("")).url.rpartition("/")[2]
    assert await SignIns(sam).invited_by(link) == "sam"
    await owner.pairings.revoke("sam")
    assert await SignIns(sam).invited_by(link) is None
    host.store.close()


def test_stop_on_an_old_page_leaves_a_later_turn(user, me):
    first, second = Gate(), Gate()
    converse(user.model, {"One.": [say("1").held(first)], "Two.": [say("2").held(second)]})
    old = send(me, me.get("/chat"), "One.")
    first.release()
    page = send(me, showing(me, old, "Undo"), "Two.")
    assert "nothing was stopped" in words(me.press(old, "Stop"))
    second.release()
    assert "It was stopped." not in words(showing(me, page, "Undo"))


def test_a_message_that_begins_with_an_exclamation_mark_is_no_command(user, me):
    converse(user.model, {"!important: look": [call("read_file", path="a.txt")]})
    page = answered(me, me.get("/chat"), "!important: look")
    assert found(page, "//details[not(@open)]//dd/text()") == ["a.txt"]
