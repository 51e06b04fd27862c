"""The web inbox in real Chromium, at a phone's width and with scripts switched off."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect, sync_playwright

from perdure import service
from perdure.tools.browser import program
from tests.support.http_server import serving
from tests.support.model_server import call, say
from tests.support.user import ticket_action, titles

pytestmark = pytest.mark.peers

PATIENCE = 60_000


def aside(command, *args, **options):
    """A command needs an event loop of its own, and Playwright has this thread's."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(command, *args, **options).result()


def test_a_consumer_approves_an_effect_rejects_the_report_and_undoes_the_run(user, tickets):
    sam = f"sam-{user.name}"
    report = f"**Filed** {'long' * 60} ![x]({tickets.url}/x.png) <img src='{tickets.url}/y.png'>"
    user.model.script(call("ticket", title="Printer on fire"), say(report))
    run_id = user.start(
        tools=["ticket"],
        actions={"ticket": ticket_action(tickets)},
        consumer={"name": sam, "decides": "Whether to call for help."},
    )
    user.wait(run_id, code=3)
    settings, complaints, fetched = user.home.settings, [], []

    with serving(user.env) as served, sync_playwright() as playwright:
        with service.gateway_presence(settings) as announce:
            announce(served.url)
            link = aside(user.json, "inbox", "--web", name=sam)["url"]
        browser = playwright.chromium.launch(executable_path=program.find(settings))
        page = browser.new_page(viewport={"width": 390, "height": 800}, java_script_enabled=False)
        page.set_default_timeout(PATIENCE)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda request: fetched.append(request.url))

        def press(role, name):
            page.get_by_role(role, name=name).press("Enter")

        def see(text):
            expect(page.get_by_role("main")).to_contain_text(text, timeout=PATIENCE)
            assert page.evaluate("document.documentElement.scrollWidth") <= 390

        page.goto(link)
        press("button", "Sign in")
        see("Printer on fire")
        assert tickets.created == []
        press("button", "Approve")
        see("Approved.")
        aside(user.wait, run_id)
        assert titles(tickets.open) == ["Printer on fire"]

        press("link", "Inbox")
        press("link", "Filed")
        page.get_by_label("Reason").fill("It was the toaster.")
        press("button", "Reject")
        see("Rejected. The next run is told why.")
        assert aside(user.json, "inbox", run_id)["why"] == "It was the toaster."

        press("link", "Undo…")
        see("ticket Printer on fire")
        assert titles(tickets.open) == ["Printer on fire"]
        press("button", "Undo 1 effect")
        see("The run is undone")

    assert tickets.open == []
    assert complaints == []
    assert all(url.startswith(f"{served.url}/") for url in fetched)
