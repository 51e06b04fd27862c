"""The pages of jobs, in Chromium."""

import pytest
from playwright.sync_api import expect

from perdure.client.access import authors
from perdure.client.sessions import web_user

STEPS = [{"finish": {"outcome": "done", "report": "One post is about " + "verylong" * 12}}]


@pytest.fixture(autouse=True)
def _user_is_an_author(user, monkeypatch):
    for module in (authors, web_user):
        monkeypatch.setattr(module, "OWNER", user.name)


def test_a_job_is_made_corrected_proven_and_scheduled(user, me):
    me.go("jobs")
    me.see("No jobs yet")
    me.press("link", "New job")
    me.see("Or choose a ready job")
    me.check("jobs-new")
    me.press("link", "disk-check")
    me.page.get_by_label("A folder on the disk").fill(str(user.work))
    me.page.get_by_label("Percent").fill("lots")
    me.press("button", "See the plan")
    me.see("Correct what is marked")
    me.check("jobs-questions")
    me.page.get_by_label("Percent").fill("100")
    me.press("button", "See the plan")
    me.see("It needs 1 successful run")

    me.press("button", "Run it once")
    me.see("Ready to apply")
    user.applied.add("disk-check")
    me.press("button", "Schedule it")
    me.see("Applied.")

    me.press("link", "Edit")
    editor = me.page.get_by_label("Contract")
    text = editor.input_value()
    editor.fill(text.replace("every: 1h", "every: soon"))
    me.press("button", "Check and see the plan")
    me.press("link", "Line ")
    expect(editor).to_be_focused()
    assert editor.evaluate("it => it.value.slice(it.selectionStart)").startswith("trigger:")
    expect(me.page.locator(".gutter .bad")).to_have_count(1)
    me.check("jobs-edit")
    editor.fill(text.replace("every: 1h", "every: 2h") + "sources: {command: df -h}\n")
    me.press("button", "Check and see the plan")
    me.see("New: Every 2h")
    me.check("jobs-plan")


def test_each_person_has_their_own_jobs_and_needs_no_script(user, visit, me, sam):
    user.apply("news-" + "digest" * 9, steps=STEPS, trigger={"cron": "0 7 * * 1-5"})
    user.apply(steps=STEPS, trigger={"every": "24h"}, verifier={"file": "missing.md"})
    user.trigger(code=1)
    me.go("jobs")
    me.see("Failing")
    me.check("jobs-list")
    me.go("jobs/job")
    me.check("jobs-job")

    plain = visit(user.name, script=False)
    plain.go("jobs/job")
    plain.press("button", "Pause")
    plain.see("Paused.")
    plain.press("link", "Edit")
    plain.press("button", "Check and see the plan")
    plain.press("button", "Apply")
    plain.see("Applied.")

    assert sam.go("jobs/job").status == 404
    sam.go("new-job")
    sam.see("Ask the owner for a job")
    sam.check("jobs-new-guest")

    me.go("new-job")
    me.page.get_by_label("Describe it").fill("Greet me at 8.")
    me.press("button", "Continue in the chat")
    expect(me.page.get_by_role("textbox").first).to_have_value(
        "Make this a scheduled job: Greet me at 8."
    )
