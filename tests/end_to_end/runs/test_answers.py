"""What the commands and the letters show a person, and what becomes of that person's answer."""

import pytest

from perdure.core import choices
from perdure.effects import gate
from perdure.schedules import notifications
from tests.support.model_server import call, say
from tests.support.user import ticket_action


def asked(user, *args, **fields):
    run_id = user.start(*args, **fields)
    user.wait(run_id, code=3)
    [approval] = user.json("approvals", "list")
    return run_id, approval["id"]


def test_an_action_is_shown_whole_and_denying_a_step_says_that_the_run_fails(user, tickets):
    body = {"title": "{param.title}", "amount": "{input.amount}"}
    do = {"post": f"{tickets.url}/tickets", "json": body}
    run_id, approval = asked(
        user,
        inputs={"amount": {"type": "integer", "default": 9000}},
        actions={"refund": ticket_action(tickets, do=do, description="Refund a customer.")},
        steps=[{"refund": {"title": "a\u200bb"}}],
    )

    listed = user.cli("approvals", "list").out
    for shown in ("Refund a customer.", '"amount": 9000', "a\\u200bb", "the run fails"):
        assert shown in listed
    assert "cannot go on without it" in user.cli("deny", approval).out
    user.wait(run_id, code=1)


def test_a_letter_shows_the_whole_request(books):
    action = {"description": "Refund a customer.", "do": {"post": "http://a/"}}
    job = books.start(authority={"ask": ["send"]}, actions={"send": action})
    effect = books.write(gate.admit, job.intent(), "early", {}, 'POST http://a/\n\n{"amount": 9}')

    letter = books.read(notifications.build, job.id, notifications.topic_of(effect))

    for text in (letter.text, letter.markdown):
        assert "Refund a customer." in text and '{"amount": 9}' in text
        assert "It asks because `authority.ask` lists send." in text


def test_a_number_arrives_as_typed_and_a_second_answer_is_told_the_first(user):
    question = call("clarify", question="How many licences?", choices=["5", "10", "25"])
    user.model.script(question, say("Done."))
    run_id, approval = asked(user, tools=["clarify"])
    assert "3." not in user.cli("approvals", "list").out.split("To answer")[0]

    user.cli("answer", approval, "3")
    second = user.cli("answer", approval, "10", name="reader", code=2)

    assert f'answered already, by {user.name}: "3"' in second.err
    assert f"{user.name} had given" in user.cli("answer", approval, "3", name="reader").out
    user.wait(run_id)
    assert user.told() == ["The answer: 3"]


@pytest.mark.parametrize("offered", [["5 seats", "10 seats"], ["$5", "$10"], ["None", "1"]])
def test_choices_that_are_numbers_are_not_numbered(offered):
    assert choices.listed(offered) == [f"- {each}" for each in offered]
    assert choices.with_number(offered, "2") is None


def test_a_verdict_gives_way_only_to_its_author_or_to_replace(user):
    user.model.script("A report.")
    run_id = user.run()["id"]
    user.cli("reject", run_id, "--why", "Wrong totals.", name="reader")

    for command in (["discard"], ["accept"], ["route", "--to", "ann"]):
        refused = user.cli(*command, run_id, code=2)
        assert 'rejected already, by reader: "Wrong totals."' in refused.err
    assert "That stands" in user.cli("reject", run_id, "--why", "Wrong totals.").out
    assert user.json("inbox", run_id)["why"] == "Wrong totals."

    assert "it was rejected by reader" in user.cli("accept", run_id, "--replace").out
    assert user.json("reject", run_id, "--why", "No.")["replaced"] == f"accepted by {user.name}"
