"""In a conversation a sandboxed command runs alone unless it is destructive, and any other asks."""

import pytest

from perdure.core.errors import UsageError
from perdure.core.states import ApprovalScope
from perdure.sessions.inbox import BusyMode
from tests.support.conversations import converse
from tests.support.model_server import call

REMOVE = {"Remove.": [call("terminal", command="touch x && rm x"), "Removed."]}


async def approved(me, text, scope=ApprovalScope.ONCE):
    turn = await me.send(text)
    await me.client.approvals.answer((await me.asked()).id, approved=True, scope=scope)
    return await me.ended(turn)


async def status_after(me, text):
    return (await me.talk.wait(await me.send(text))).status


async def test_only_a_destructive_command_asks(user, model, talker):
    converse(model, REMOVE | {"Write.": [call("terminal", command="echo hi > a; A=1 ls")]})
    me = talker()

    assert await status_after(me, "Write.") == "succeeded"
    assert (await approved(me, "Remove.")).reply == "Removed."
    assert await status_after(me, "Remove.") == "waiting"
    assert (await me.asked()).subjects == ["rm"]


async def test_without_a_sandbox_every_command_asks(model, talker):
    converse(model, {"List.": [call("terminal", command="ls")]})
    assert await status_after(talker(chat={"authority": {"sandbox": "none"}}), "List.") == "waiting"


async def test_an_approval_for_a_session_covers_that_program_there_and_no_more(model, talker):
    converse(model, REMOVE | {"Shred.": [call("terminal", command="rm -f x; shred y")]})
    me = talker()
    await approved(me, "Remove.", ApprovalScope.SESSION)

    assert await status_after(me, "Remove.") == "succeeded"
    assert await status_after(me, "Shred.") == "waiting"
    assert await status_after(talker(), "Remove.") == "waiting"


async def test_always_is_a_grant_that_ends_with_the_next_word_on_its_tool(model, talker):
    converse(model, REMOVE)
    await approved(talker(), "Remove.", ApprovalScope.ALWAYS)
    me = talker()

    turn = await me.say("Remove.")
    [standing] = [grant for grant in await me.client.grants.in_force() if grant.covers]
    assert (await me.client.runs.get(turn.id)).effects[0].grant == standing.id
    assert await status_after(talker(chat={}), "Remove.") == "waiting"

    await me.client.grants.record("terminal", "chat.default", revoked=True)
    assert await me.effects(await me.say("Remove.")) == [("terminal", "denied")]
    await me.client.grants.record("terminal", "chat.default")
    assert await status_after(me, "Remove.") == "waiting"


async def test_code_is_no_way_round_a_revoked_terminal(model, talker):
    converse(model, {"Run.": [call("execute_code", code="print(1)")]})
    me = talker()
    assert await me.effects(await me.say("Run.")) == [("execute_code", "done")]

    await me.client.grants.record("terminal", None, revoked=True)

    assert await me.effects(await me.say("Run.")) == [("execute_code", "denied")]


async def test_an_interrupt_closes_a_pending_call_and_the_conversation_goes_on(user, model, talker):
    converse(model, REMOVE)
    me = talker()
    first = await me.send("Remove.")
    approval = await me.asked()

    assert (await me.say("Never mind.", busy=BusyMode.INTERRUPT)).reply == "Re: Never mind."

    assert await me.effects(first) == [("terminal", "discarded")]
    with pytest.raises(UsageError, match="closed"):
        await me.client.approvals.answer(approval.id, approved=True)


async def test_an_answer_approves_no_call(model, talker):
    converse(model, REMOVE)
    me = talker()
    await me.send("Remove.")

    with pytest.raises(UsageError, match="no question"):
        await me.client.approvals.answer((await me.asked()).id, approved=True, why="No!")


def test_a_job_asks_its_question_through_the_commands(user, model):
    model.script(call("clarify", question="Which?", choices=["red"]), "Done.")
    said = user.cli("run", user.contract(tools="clarify"), code=3).out
    [question] = user.json("approvals", "list")
    assert "1. red" in said and f"perdure answer {question['id'][:8]} TEXT" in said

    user.cli("answer", question["id"], "Green.")

    assert user.wait(question["run"])["report"] == "Done."
    assert user.told() == ["The answer: Green."]


async def test_with_nobody_to_ask_it_waits_and_is_then_denied(user, model, talker):
    converse(model, REMOVE)
    me = talker(chat={"authority": {"wait": "1s"}})

    assert await me.effects(await me.say("Remove.")) == [("terminal", "denied")]


async def test_a_question_waits_for_its_answer_each_time(user, model, talker):
    converse(model, {"Paint.": [call("clarify", question="Which?", choices=["red", "blue"])]})
    me = talker(chat={"authority": {"alone": "clarify"}})
    turn = await me.send("Paint.")
    question = await me.asked()

    with pytest.raises(UsageError, match="each time"):
        await me.client.approvals.answer(question.id, approved=True, scope=ApprovalScope.ALWAYS)
    await me.client.approvals.answer(question.id, approved=True, why="2")

    assert (await me.ended(turn)).status == "succeeded"
    assert user.told() == ["The answer: 2\nIf that is the number of a choice, it means: blue"]


async def test_a_destructive_git_command_is_asked_and_granted_by_its_subcommand(model, talker):
    scripts = {"Drop.": "git -C . checkout -- .", "Clean.": "git clean -fd"}
    converse(model, {text: [call("terminal", command=c), "Done."] for text, c in scripts.items()})
    me = talker()
    turn = await me.send("Drop.")
    asked = await me.asked()
    assert asked.notes == ["It asks because `git checkout` is destructive."]
    assert asked.covered_calls == "any destructive git checkout command"
    assert asked.other_arguments == {"command": scripts["Drop."]}
    await me.client.approvals.answer(asked.id, approved=True, scope=ApprovalScope.ALWAYS)
    await me.ended(turn)

    assert await status_after(me, "Drop.") == "succeeded"
    assert await status_after(me, "Clean.") == "waiting"


async def test_a_grant_for_all_of_git_covers_each_subcommand(model, talker):
    scripts = {"Look.": "git status", "Clean.": "git clean -fd"}
    converse(model, {text: [call("terminal", command=c), "Done."] for text, c in scripts.items()})
    me = talker(chat={"authority": {"ask": ["terminal"]}})
    await approved(me, "Look.", ApprovalScope.SESSION)
    assert await status_after(me, "Clean.") == "succeeded"


async def test_a_command_asks_once_for_a_credential_file_and_leaves_no_warning(user, model, talker):
    (user.work / "svc").mkdir()
    (user.work / "svc/.env").write_text(real := "SHOP_KEY=planted-7f3a9c1e5b\n")
    copy, remove = (call("terminal", command=each) for each in ("cp -a svc new", "rm -rf svc"))
    converse(model, {"Copy.": [copy, copy, "Done."], "Remove.": [remove, "Done."]})
    me = talker()

    assert (await approved(me, "Copy.")).changed_files.warnings == []
    await approved(me, "Remove.")
    assert (user.work / "new/.env").read_text() == real and not (user.work / "svc").exists()
