"""Memory, skills, connections and grants in real Chromium."""

import asyncio

from perdure.agent.skills.library import private_folder
from perdure.policy import grants
from tests.gateway.web.test_account import connect, write_skill
from tests.peers.web.person import aside
from tests.support.model_server import call, say
from tests.support.oauth_server import OAuthServer

LONG = "averyveryverylongword" * 6


def test_memory(user, me, sam):
    user.cli("memory", "add", "--target", "user", "Prefers metric units, and short reports.")
    user.cli("memory", "add", f"The staging database is at {LONG}.\nAsk Dana before a restart.")
    user.model.script(call("memory", action="add", content="Invoices go to Kim."), say("Done."))
    user.wait(run_id := user.start(tools=["memory"], authority={"ask": ["memory"]}), code=3)
    me.go("memory")
    me.page.get_by_text("Edit…").first.click()
    me.check("memory")
    me.page.get_by_role("textbox", name="Your text").fill("Prefers miles.")
    me.press("button", "Save")
    me.see("Saved.")
    sam.go("memory")
    sam.see("No notes yet")
    sam.check("memory-empty")

    me.press("button", "Approve")
    me.see("Approved.")
    user.wait(run_id)
    kept = [note["text"] for note in user.json("memory", "list")]
    assert kept[1:] == ["Invoices go to Kim.", "Prefers miles."]


def test_skills(user, me, sam):
    top = private_folder(user.home.settings, user.name) / "skills"
    body = f"# Disk report\n\n1. Run `df -h`.\n2. Name what is over **80%**.\n\n{LONG}"
    file = write_skill(top, body=body)
    (file.parent / "check.sh").write_text("df -h\n")
    write_skill(top, "release-notes").write_text("No front matter.")
    me.go("skills")
    me.check("skills")
    me.press("link", "disks")
    me.page.get_by_text("Edit…").click()
    me.check("skill")
    before = file.read_text()
    me.page.get_by_label("Your text").fill(me.page.get_by_label("Your text").input_value() + "End.")
    me.press("button", "Save")
    me.see("Saved.")
    assert file.read_text() == before + "End."
    me.press("link", "Its changes")
    me.see("Edited disks")
    me.check("skill-history")
    me.press("link", "Edited disks")
    me.see("+End.")
    me.check("skill-change")
    me.press("button", "Undo this change")
    me.see("The change is undone.")
    assert file.read_text() == before
    assert sam.go("skills/disks").status == 404


def test_connections(served, user, me, sam):
    with OAuthServer() as server:
        for name in ("crm", "work-calendar"):
            aside(connect, served.client.acting_as(user.name), server, name)
        me.go("connections")
        me.page.get_by_role("button", name="Sign in again").first.click()
        me.see("Open the sign-in page")
        me.page.get_by_text("Remove…").click()
        me.check("connections")
        with me.context.expect_page() as opened:
            me.press("link", "Open the sign-in page")
        opened.value.get_by_text("crm is connected").wait_for()
        assert server.sign_ins == 3
        me.press("button", "Remove work-calendar")
        me.see("its access is revoked")
    sam.go("connections")
    sam.see("No connections yet")


def test_grants(served, user, me, sam):
    own = served.client.acting_as(user.name)
    for job in ("chat.default", "nightly", LONG):
        aside(asyncio.run, own.grants.record("files", job))
    own.store.write_now(grants.record, user.name, "nightly", "terminal", covers="git push")
    me.go("grants")
    me.page.get_by_text("nightly", exact=True).click()
    me.press("button", "Revoke: write_file")
    me.see("Revoked, from the next call on.")
    me.check("grants")
    revoked = [each for each in user.json("grants", "list") if each["state"] == "revoked"]
    assert [(each["contract"], each["tool"]) for each in revoked] == [("nightly", "write_file")]
    sam.go("grants")
    sam.see("No grants yet")
