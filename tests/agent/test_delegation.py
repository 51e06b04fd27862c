"""A sub-agent has a fresh context and fewer tools, and shares its run's budget and ledger."""

from perdure.agent.delegation import NOT_HANDED_DOWN
from perdure.client.sessions.chat_contract import CHAT_ONLY
from perdure.sessions.inbox import BusyMode
from tests.support.conversations import converse, is_sub_agent, reached
from tests.support.model_server import Gate, call, error, say
from tests.support.user import states


def delegate(*goals, **options):
    return call("delegate_task", tasks=[{"goal": goal, **options} for goal in goals])


async def test_the_parent_gets_each_summary_with_the_ledgers_receipts(user, model, talker):
    scripts = {
        "Private plan.": [delegate("Write a.", "Write b."), "Both are back."],
        "Write a.": [call("write_file", path="a", content="A"), "I wrote a."],
        "Write b.": ["I wrote b, honestly."],
    }
    converse(model, scripts)
    me = talker()

    turn = await me.say("Private plan.")

    first, second = user.told()[0].split("Task 2.")
    assert "I wrote a." in first and "write_file a: done" in first
    assert "honestly" in second and "The ledger shows no change." in second
    assert (turn.reply, turn.usage.model_calls) == ("Both are back.", 5)
    for request in filter(is_sub_agent, model.requests):
        assert "Private plan." not in request.text
        assert set(request.tools) == set(model.requests[0].tools) - NOT_HANDED_DOWN - {*CHAT_ONLY}

    await me.ended(await me.talk.undo(me.session))
    assert not (user.work / "a").exists()


async def test_a_sub_agent_has_only_the_tools_that_it_was_handed(user, model, talker):
    scripts = {
        "Go.": [delegate("Read.", tools=["clarify"]), delegate("Read.", tools=["read_file"])],
        "Read.": [call("write_file", path="a", content="A")],
    }
    converse(model, scripts)

    await talker().say("Go.")

    assert "cannot be handed down" in user.told()[0]
    assert "There is no tool `write_file`" in model.requests[-2].tool_results[0]
    assert not (user.work / "a").exists()


async def test_delegation_ends_at_the_depth_limit(model, talker):
    converse(model, {"Pass it on.": [delegate("Pass it on."), "Back."]})

    assert (await talker().say("Pass it on.")).reply == "Back."

    assert ["delegate_task" in request.tools for request in model.requests[:3]] == [
        True,
        True,
        False,
    ]
    assert len(model.requests) == 6


async def test_a_sub_agent_that_fails_or_loops_ends_alone(user, model, talker):
    scripts = {
        "Go.": [delegate("Fail.", "Loop."), "I went on."],
        "Fail.": [error(400, "Refused.")],
        "Loop.": [call("search_files", pattern="x")] * 9,
    }
    converse(model, scripts)

    reply = (await talker().say("Go.")).reply
    assert reply.startswith("I went on.\n\nIncomplete: 0 of 2 sub-agents finished.")
    assert "Refused." in user.told()[0] and "repeated one call" in user.told()[0]


async def test_an_interrupt_reaches_a_sub_agent_and_its_work_is_still_told(user, model, talker):
    waiting = say("Never said.").held(gate := Gate())
    converse(
        model,
        {"Go.": [delegate("Work.")], "Work.": [call("write_file", path="a", content=""), waiting]},
    )
    me = talker()
    await me.send("Go.")
    await reached(gate)

    assert (await me.say("Stop.", busy=BusyMode.INTERRUPT)).reply == "Re: Stop."
    assert "write_file a: done" in user.told()[0]


async def test_a_sub_agents_call_waits_for_approval_like_any_other(user, model, talker):
    (user.work / "x").touch()
    converse(model, {"Go.": [delegate("Clean.")], "Clean.": [call("terminal", command="rm x")]})
    me = talker()
    turn = await me.send("Go.")

    await me.client.approvals.answer((await me.asked()).id, approved=True)

    assert (await me.ended(turn)).status == "succeeded" and not (user.work / "x").exists()


def test_sub_agents_spend_their_runs_budget_and_are_undone_with_it(user, model):
    def respond(request):
        if is_sub_agent(request):
            return call("write_file", path=str(request.step), content="")
        return delegate("Write for ever.")

    model.respond = respond
    run = user.run(tools=["delegate_task", "write_file"], budget={"model_calls": 4}, code=1)

    assert (run["failure"]["layer"], len(model.requests)) == ("budget", 4)
    assert states(run) == [("write_file", "compensated")] * 3
