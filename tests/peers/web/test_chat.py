"""/chat in real Chromium."""

import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.gateway.web.test_chat import anyone_may_chat, workspace
from tests.peers.web.person import DESKTOP, PATIENCE, aside
from tests.support.conversations import converse
from tests.support.model_server import Gate, call, say
from tests.support.waiting import wait_for

__all__ = ["anyone_may_chat"]
pytestmark = pytest.mark.usefixtures("anyone_may_chat")

REPLY = f"""## Sales in March

They rose by **12%**, mostly in the north.

| Region | Sales |
| --- | ---: |
| North | 1,204 |
| South | 880 |

```python
total = sum(row.amount for row in rows)
```

The source is {"very_long_name_" * 9}.csv. <img src=x onerror=alert(1)> That is all.
"""


def write(person, text):
    person.page.get_by_role("textbox", name="Message").fill(text)
    person.press("button", "Send", exact=True)


def test_a_conversation_with_files_a_question_and_an_undo(user, me, sam):
    steps = [
        call("clarify", question="Which month?", choices=["March", "April"]),
        call("read_file", path="missing.csv"),
        call("write_file", path="summary.md", content="# March\nUp by 12%.\n").saying(
            "One moment."
        ),
        call("send_file", path="summary.md", caption="The summary."),
        say(REPLY),
    ]
    converse(user.model, {"Sum up the sales.": steps})
    Image.new("RGB", (240, 120), "teal").save(picture := io.BytesIO(), "PNG")
    me.go("/chat?text=Sum+up+the+sales.")
    me.check("chat-empty")
    me.page.get_by_label("Attach").set_input_files(
        [
            {"name": "sales.csv", "mimeType": "text/csv", "buffer": b"1,2\n"},
            {"name": "chart.png", "mimeType": "image/png", "buffer": picture.getvalue()},
        ]
    )
    assert not user.model.requests
    me.press("button", "Send")

    me.see("Which month?")
    me.check("chat-question")
    me.press("button", "March")
    me.see("That is all.")
    me.page.get_by_role("button", name="Undo").wait_for()
    diff = me.page.locator("a.changes").get_attribute("href")
    me.page.locator("summary", has_text="write_file").press("Enter")
    me.see("+Up by 12%.")
    me.check("chat-conversation")
    with me.page.expect_download() as download:
        me.press("link", "Download summary.md")
    assert download.value.path().read_text() == "# March\nUp by 12%.\n"
    assert sam.page.goto(me.page.url).status == 404

    me.go(diff.removeprefix("../"))
    me.see("+Up by 12%.")
    me.check("chat-changes")
    me.press("link", "The conversation")

    me.press("button", "Undo")
    me.see("Taken back")
    write(me, "/usage")
    me.see("to the model")
    me.go("/chat")
    me.see("Sum up the sales.")
    me.check("chat-list")


def test_nothing_is_lost_to_a_reload_or_an_outage(user, visit):
    slow = say("First half. " * 10 + "Other half. " * 9 + "End.").held(
        gate := Gate(), mid_stream=True
    )
    converse(user.model, {"Slow.": [slow]})
    me = visit(user.name, size=DESKTOP)
    page, field = me.page, me.page.get_by_role("textbox", name="Message")
    me.go("/chat")
    field.fill("Slow.")
    field.dispatch_event("keydown", {"key": "Enter", "isComposing": True})
    field.press("Shift+Enter")
    expect(field).to_have_value("Slow.\n")
    field.press("Enter")
    me.see("First half.")

    field.fill("And then?")
    page.reload()
    me.see("First half.")
    expect(field).to_have_value("And then?")
    me.check("chat-working")
    gate.release()
    me.see("End.")
    page.get_by_role("button", name="Undo").wait_for()

    # The message arrives, and its answer does not.
    page.route(page.url.partition("#")[0], lambda route: (route.fetch(), route.abort()), times=1)
    field.press("Enter")
    me.see("Send it again")
    page.reload()
    expect(field).to_have_value("And then?")
    field.press("Enter")
    expect(field).to_have_value("", timeout=PATIENCE)
    me.see("Re: And then?")
    assert [each["turns"] for each in user.json("sessions", "list")] == [2]

    me.context.request.post(
        f"{me.url}/sign-out", form={"csrf": page.locator("[name=csrf]").first.input_value()}
    )
    expect(page.locator("#composer")).to_have_count(0, timeout=PATIENCE)


def test_a_call_is_approved_without_script(user, served, visit):
    (aside(workspace, served, user) / ".env").write_text("SHOP_KEY=in-the-project-3d9e\n")
    converse(user.model, {"Send it.": [call("send_file", path=".env")]})
    me = visit(user.name, script=False)
    me.go("/chat")
    write(me, "Send it.")

    def refresh_until(text):
        me.see("All conversations")
        wait_for(lambda: text in me.page.reload().text())

    refresh_until("Deny this call")
    me.check("chat-no-script")
    with me.page.expect_navigation():
        me.press("button", "Approve")
    refresh_until("Download .env")
