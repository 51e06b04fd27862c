"""The inbox in real Chromium."""

from tests.support.model_server import call, say
from tests.support.user import ticket_action, titles


def test_a_consumer_approves_rejects_and_undoes_with_no_script(user, tickets, visit):
    name = f"sam-{user.name}"
    report = f"**Filed** {'long' * 60} ![x]({tickets.url}/x.png) <img src='{tickets.url}/y.png'>"
    user.model.script(call("ticket", title="Printer on fire"), say(report))
    run_id = user.start(
        tools=["ticket"],
        actions={"ticket": ticket_action(tickets)},
        consumer={"name": name, "decides": "Whether to call for help."},
    )
    user.wait(run_id, code=3)

    sam = visit(name, script=False)
    sam.see("Printer on fire")
    sam.check()
    assert tickets.created == []
    sam.press("button", "Approve")
    sam.see("Approved.")
    user.wait(run_id)
    assert titles(tickets.open) == ["Printer on fire"]

    sam.press("link", "Inbox")
    sam.press("link", "Filed")
    sam.page.get_by_label("Reason").fill("It was the toaster.")
    sam.check()
    sam.press("button", "Reject")
    sam.see("Rejected. The next run is told why.")
    assert user.json("inbox", run_id)["why"] == "It was the toaster."

    sam.press("link", "Undo…")
    sam.see("ticket Printer on fire")
    sam.check()
    assert titles(tickets.open) == ["Printer on fire"]
    sam.press("button", "Undo 1 effect")
    sam.see("The run is undone")
    sam.check()
    assert tickets.open == []
