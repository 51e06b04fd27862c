"""The history, the review, and the pages of an approval, a ruling and an undo, in real Chromium."""

from tests.support.model_server import call, say
from tests.support.user import ticket_action, titles


def test_two_people_follow_a_run_from_its_approval_to_an_undo_in_doubt(user, tickets, me, sam):
    report = "Filed. See https://tickets.test/" + "long" * 40
    user.model.script(call("ticket", title="Printer on fire"), say(report))
    close = {"post": f"{tickets.url}/tickets/{{result.id}}/close"}
    run_id = user.start(
        tools=["ticket"],
        actions={"ticket": ticket_action(tickets, undo=close)},
        consumer={"name": sam.name, "decides": "Whether to call for help."},
    )
    user.wait(run_id, code=3)
    [approval] = user.json("approvals", "list")

    sam.go(f"approvals/{approval['id']}")
    sam.check("approval")
    sam.press("button", "Approve")
    user.wait(run_id)
    sam.go("inbox")
    sam.see("New")
    sam.check("inbox")
    sam.press("link", "Filed")
    sam.see("Evidence")
    assert sam.page.get_by_role("link", name="https://tickets.test/").count() == 1
    sam.check("consumers-run")
    sam.press("button", "Accept")
    sam.see("Accepted.")

    tickets.fail("POST */close", 500)
    sam.go(f"runs/{run_id}/undo")
    sam.press("button", "Undo 1 effect")
    sam.see("Did the undo of ticket Printer on fire happen?")
    sam.check("undo-in-doubt")
    [doubt] = user.json("effects", "list", "--state", "in_doubt")
    me.go(f"effects/{doubt['id']}")
    me.check("ruling")
    me.press("button", "It did not happen")
    me.see("You can try it again now.")
    me.check("undo")
    assert titles(tickets.open) == ["Printer on fire"]
    me.press("button", "Undo 1 effect")
    me.see("The run is undone")
    me.check("undone")
    assert tickets.open == []

    me.press("link", "History")
    for text in ("Approved by sam-", "Accepted by sam-", "Undone", "Ruled by you"):
        me.see(text)
    me.check("history")
    sam.press("link", "Review")
    sam.see(f"run for you by {user.name}")
    sam.check("review")
