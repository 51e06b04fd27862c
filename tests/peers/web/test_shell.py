"""What all pages share, in real Chromium."""

import io
import json
from urllib.parse import urljoin

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.gateway.web.test_chat import anyone_may_chat
from tests.gateway.web.visitor import link_for
from tests.peers.nginx import https_proxy
from tests.peers.web.person import PATIENCE, aside
from tests.support.conversations import converse
from tests.support.model_server import Gate, say

__all__ = ["anyone_may_chat"]

_FOCUSED = """[
    document.activeElement.textContent, getComputedStyle(document.activeElement).outlineStyle
]"""


@pytest.mark.parametrize(
    ("fault", "finding"),
    [
        ("main.innerHTML += '<button></button>'", "button-name"),
        ("main.style.minWidth = '500px'", "scrolls sideways"),
        ("main.innerHTML += '<p style=\"color: red\">Red</p>'", "Content Security Policy"),
    ],
)
def test_the_check_of_a_page_finds_a_fault(me, fault, finding):
    me.page.evaluate(fault)
    with pytest.raises(AssertionError, match=finding):
        me.check()
    me.complaints.clear()


def test_the_menu_names_who_is_signed_in(me, sam):
    me.press("button", "Menu")
    me.check("menu")
    assert sam.name not in me.page.content()
    me.press("button", "Sign out")
    me.see("You are signed out")
    sam.go("inbox")
    sam.see("Nothing waits for you")


def test_it_can_be_installed_and_signed_in_to_with_no_address_bar(served, user, visit):
    phone = visit(None)
    phone.go("skills/any")
    devtools = phone.context.new_cdp_session(phone.page)
    found = devtools.send("Page.getAppManifest")
    assert found["errors"] == []
    assert found["manifest"]["scope"] == f"{served.url}/"
    faults = devtools.send("Page.getInstallabilityErrors")["installabilityErrors"]
    assert {each["errorId"] for each in faults} <= {"in-incognito"}
    for icon in json.loads(found["data"])["icons"]:
        picture = phone.context.request.get(urljoin(found["url"], icon["src"])).body()
        assert "{}x{}".format(*Image.open(io.BytesIO(picture)).size) == icon["sizes"]

    phone.page.goto(found["manifest"]["startUrl"])
    phone.page.get_by_label("paste it here").fill("https://example.com/")
    phone.press("button", "Continue")
    phone.see("That is no sign-in link.")
    phone.check("signed-out")
    phone.page.get_by_label("paste it here").fill(f" {aside(link_for, served, user.name)} ")
    phone.press("button", "Continue")
    phone.see(f"Sign in as {user.name}")
    phone.press("button", "Sign in")
    phone.see("Nothing waits for you")


def test_by_keyboard_alone_and_with_no_script(user, visit):
    user.cli("memory", "add", "Prefers tea")
    me = visit(user.name, script=False)
    keyboard = me.page.keyboard

    def tab_to(words):
        for _ in range(25):
            keyboard.press("Tab")
            text, outline = me.page.evaluate(_FOCUSED)
            assert outline != "none", f"The focus on {text} cannot be seen."
            if words in text:
                return
        raise AssertionError(f"The Tab key does not reach {words}.")

    def use(words, then):
        tab_to(words)
        keyboard.press("Enter")
        expect(me.page.get_by_text(then).first).to_be_visible(timeout=PATIENCE)
        me.page.wait_for_load_state()

    me.see("Nothing waits for you")
    use("Menu", then="Sign out")
    keyboard.press("Escape")
    expect(me.page.get_by_text("Sign out")).to_be_hidden()
    keyboard.press("Space")
    use("Memory", then="Short notes")
    use("Skip to the content", then="Short notes")
    keyboard.press("Tab")
    assert me.page.evaluate(_FOCUSED)[0] == "Add a note…"
    use("Edit…", then="Your text")
    tab_to("Prefers tea")
    keyboard.press("End")
    keyboard.type(" with milk")
    use("Save", then="Saved.")
    assert [note["text"] for note in user.json("memory", "list")] == ["Prefers tea with milk"]
    use("Menu", then="Sign out")
    use("Sign out", then="You are signed out")


@pytest.mark.usefixtures("anyone_may_chat")
def test_behind_an_https_proxy_with_a_path(served, user, visit, tmp_path, request):
    reply = say("First half. " * 10 + "Other half. " * 9 + "End.")
    converse(user.model, {"Hello.": [reply.held(start := Gate()).held_before_end(end := Gate())]})
    with https_proxy(served.url, tmp_path) as url:
        user.cli("config", "set", "serve.public_url", url, name="owner")
        request.addfinalizer(lambda: user.cli("config", "unset", "serve.public_url", name="owner"))
        me = visit(user.name, url=url, ignore_https_errors=True)
        [cookie] = me.context.cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")

        me.press("link", "Chat", exact=True)
        me.page.get_by_role("textbox", name="Message").fill("Hello.")
        with me.page.expect_response(lambda r: r.request.resource_type == "eventsource"):
            me.press("button", "Send", exact=True)
        start.release()
        me.see("First half.")  # Only the stream can bring it, and the stream is still open.
        end.release()
        me.see("End.")

        me.go("memory")
        me.page.get_by_text("Add a note…").click()
        me.page.get_by_label("New note").fill("Prefers tea.")
        me.press("button", "Add about me")
        me.see("Saved.")
        me.check()
