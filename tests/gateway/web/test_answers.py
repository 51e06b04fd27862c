"""Answers from the pages reach runs that really wait."""

import json

from tests.gateway.web.visitor import Visitor, buttons, words
from tests.support.model_server import call, say
from tests.support.user import ticket_action, titles
from tests.support.waiting import wait_for


def waiting(user, **fields):
    run_id = user.start(**fields)
    user.wait(run_id, code=3)
    return run_id


def ticket_job(tickets, *names, **fields):
    steps = [{"ticket": {"title": name}} for name in names]
    return {"actions": {"ticket": ticket_action(tickets)}, "steps": steps, **fields}


def test_a_question_is_answered_and_a_diff_denied(user, served):
    question = call("clarify", question="Which?", choices=["2", "1"])
    user.model.script(question, call("write_file", path="a.md", content="new\n"), say("Done."))
    run_id = waiting(user, tools=["clarify", "write_file"], authority={"ask": "write_file"})
    me = Visitor(served, user.name)

    inbox = me.get("/inbox")
    assert "The answer is empty" in words(me.press(inbox, "Send answer", why=" "))
    me.press(inbox, "1")
    user.wait(run_id, code=3)
    page = me.get(f"/runs/{run_id}")
    assert '<span class="added">+new</span>' in page.text
    assert "The answer: 1" in words(page)

    for _ in range(2):
        assert "Denied." in words(me.press(page, "Deny this call", why="Not today."))
    assert "was denied already" in words(me.press(page, "Approve"))
    user.wait(run_id)
    assert "Not today." in user.told()[-1]
    assert not (user.work / "a.md").exists()
    answers = [each["answer"] for each in user.json("approvals", "list", "--answered")]
    assert answers == ["Not today.", "1"]
    assert "denied by" in user.cli("approvals", "list", "--answered").out


def test_a_card_shows_the_whole_request_and_what_a_denial_does(user, served, tickets):
    do = {"post": f"{tickets.url}/tickets", "json": {"title": "{param.title}", "amount": 9000}}
    action = ticket_action(tickets, do=do, description="Refund a customer.")
    run_id = waiting(user, actions={"ticket": action}, steps=[{"ticket": {"title": "a"}}])
    me = Visitor(served, user.name)

    inbox = me.get("/inbox")
    for shown in ("Refund a customer.", '"amount": 9000', "If it is denied, the run fails."):
        assert shown in words(inbox)
    assert "cannot go on without it" in words(me.press(inbox, "Deny this call"))
    user.wait(run_id, code=1)


def test_approving_a_diff_whose_file_has_changed_says_that_it_was_not_done(user, served):
    (user.work / "a.md").write_text("old\n")
    steps = [{"write_file": {"path": "a.md", "content": "new\n"}}]
    waiting(user, steps=steps, authority={"ask": "write_file"})
    me = Visitor(served, user.name)
    inbox = me.get("/inbox")
    (user.work / "a.md").write_text("mine\n")

    said = words(me.press(inbox, "Approve"))

    assert "write_file was not done" in said and "Approved" not in said
    assert (user.work / "a.md").read_text() == "mine\n"


def test_a_stale_page_erases_no_verdict(user, served):
    user.model.script("A report.")
    run_id = user.run()["id"]
    me = Visitor(served, user.name)
    stale = me.get(f"/runs/{run_id}")
    user.cli("reject", run_id, "--why", "Wrong totals.", name="reader")

    for button in ("Clear without judging", "Accept"):
        assert 'rejected already, by reader: "Wrong totals."' in words(me.press(stale, button))
    assert user.json("inbox", run_id)["why"] == "Wrong totals."
    me.press(me.get(f"/runs/{run_id}"), "Accept")
    assert user.json("inbox", run_id)["verdict"] == "accepted"


def test_a_ruling_that_is_sent_again_does_not_repeat_the_effect(user, served, tickets):
    for nth in (1, 2):
        tickets.fail("POST *", 504, nth=nth, after=nth == 2)
    run_id = waiting(user, **ticket_job(tickets, "a", authority={"alone": "ticket"}))
    me = Visitor(served, user.name)
    inbox = me.get("/inbox")

    me.press(inbox, "It did not happen")
    user.wait(run_id, code=3)
    again = me.press(inbox, "It did not happen")
    assert "It happened" in buttons(again) and "was not recorded" in words(again)
    assert f"POST {tickets.url}/plain/tickets" in words(again)
    me.press(again, "It happened")
    user.wait(run_id)
    assert titles(tickets.created) == ["a"]


def test_the_commands_agree_with_the_pages_about_an_undo_that_met_a_500(user, tickets):
    sam = f"sam-{user.name}"
    consumer = {"name": sam, "decides": "Whether to call for help."}
    job = ticket_job(tickets, "a", authority={"alone": "ticket"}, consumer=consumer)
    job["actions"]["ticket"]["undo"] = {"post": f"{tickets.url}/tickets/{{result.id}}/close"}
    run_id = user.run(**job)["id"]
    assert "new" in user.cli("inbox", name=sam).out
    assert "Evidence" in user.cli("inbox", run_id, name=sam).out
    tickets.fail("POST */close", 500, body={})

    said = user.cli("reject", run_id, "--why", "No.", "--compensate", name=sam, code=1).out
    assert "answered 500. Rule on that first" in " ".join(said.split())
    [doubt] = json.loads(user.cli("effects", "list", "--json", name=sam).out)
    assert doubt["label"] == "undo ticket a"
    said = user.cli("effects", "resolve", doubt["id"], "--did-not-happen", name=sam).out
    assert "the undo of ticket did not happen" in said and "perdure compensate" in said
    assert "undo failed" in user.cli("runs", "list").out

    assert "{" not in user.cli("compensate", run_id, "--yes").out
    assert tickets.open == []
    assert f"rejected by {sam} Undo undone" in " ".join(
        user.cli("runs", "show", run_id).out.split()
    )


def test_an_undo_says_what_it_could_not_undo_and_can_be_tried_again(user, served, tickets):
    run = user.run(**ticket_job(tickets, "a", "b", authority={"alone": "ticket"}))
    tickets.fail("DELETE *", 400, body={"title": "It is locked"})
    me = Visitor(served, user.name)
    plan = me.get(f"/runs/{run['id']}/undo")
    assert "in this order ticket b ticket a" in words(plan)
    assert titles(tickets.open) == ["a", "b"]

    def undo():
        page = me.press(plan, "Undo 2 effects")
        return wait_for(lambda: "Undoing…" not in (said := words(me.get(page.url))) and said)

    said = undo()
    assert "Not everything is undone" in said and "It is locked" in said
    assert titles(tickets.open) == ["b"]
    assert "The run is undone" in undo()
    assert tickets.open == []
