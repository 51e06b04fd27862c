"""A session takes one turn at a time, answers each message once, and stays valid."""

import asyncio

import psutil
import pytest

from perdure.core.errors import UsageError
from perdure.sessions.inbox import BusyMode
from tests.support.conversations import converse, latest_message, reached
from tests.support.model_server import WIRES, Gate, call, calls, error, say
from tests.support.waiting import eventually


@pytest.mark.parametrize("wire", WIRES)
async def test_each_request_extends_the_one_before(user, model, talker, wire):
    user.env |= model.env(wire)
    converse(model, {"Write.": [call("write_file", path="a.txt", content="A"), "Written."]})
    me = talker()

    replies = [(await me.say(text)).reply for text in ("Hello.", "Write.", "Thanks.")]

    assert replies == ["Re: Hello.", "Written.", "Re: Thanks."]
    assert (user.work / "a.txt").read_text() == "A"
    for earlier, later in zip(model.requests, model.requests[1:], strict=False):
        assert (earlier.system, earlier.body["tools"]) == (later.system, later.body["tools"])
        assert later.items[: len(earlier.items)] == earlier.items
    assert await me.client.runs.newest(limit=5) == []


async def test_the_first_request_is_small_and_holds_persona_and_project(user, model, talker):
    converse(model)
    me = talker(chat={})
    await me.say("Hello.")
    assert model.requests[0].size < 15_000

    (me.client.settings.profile_folder / "SOUL.md").write_text("Speak like a pirate.", "utf-16")
    (user.work / "CLAUDE.md").write_text("Indent with tabs.")
    await me.say("Again.")
    await talker(profile=me.profile).say("Hello.")

    first, same_session, new_session = (request.system for request in model.requests)
    assert same_session == first
    assert "Speak like a pirate." in new_session and "Indent with tabs." in new_session


async def test_two_clients_get_one_turn_at_a_time_and_a_resend_no_second_answer(model, talker):
    converse(model)
    one = talker()
    await one.say("Start.")
    other = talker(one.session)

    sending = [each.send(f"Message {n}.", key=str(n)) for n in range(3) for each in (one, other)]
    turns = [await one.ended(turn) for turn in await asyncio.gather(*sending)]

    assert [turn.reply for turn in turns] == [f"Re: Message {n}." for n in (0, 0, 1, 1, 2, 2)]
    assert [request.step for request in model.requests] == [0, 1, 2, 3]


async def test_an_interrupt_ends_the_model_call_and_the_next_message_is_answered(model, talker):
    converse(model, {"Think.": [say("Never said.").held(gate := Gate())]})
    me = talker()
    first = await me.send("Think.")
    await reached(gate)

    second = await me.say("Stop, do this.", busy=BusyMode.INTERRUPT)

    assert ((await me.now(first)).status, second.reply) == ("cancelled", "Re: Stop, do this.")
    assert "It was interrupted." in model.requests[-1].text
    await eventually(gate.abandoned.is_set)

    async def is_charged_less_than_it_reserved():
        return 0 < (await me.now(first)).usage.unknown_tokens < model.requests[0].max_tokens

    await eventually(is_charged_less_than_it_reserved)
    usage = (await me.now(first)).usage
    assert (usage.input_tokens, usage.output_tokens, usage.usd) == (0, 0, 0)


async def test_an_interrupt_ends_a_command_and_closes_the_calls_after_it(user, model, talker):
    sleeping = call("terminal", command="echo begun; touch begun; sleep 612")
    converse(model, {"Run.": [calls(sleeping, call("write_file", path="late", content=""))]})
    me = talker()
    first = await me.send("Run.")
    await eventually((user.work / "begun").exists)

    assert (await me.say("Enough.", busy=BusyMode.INTERRUPT)).reply == "Re: Enough."

    ran, skipped = user.told()
    assert "begun" in ran and "before this call was carried out" in skipped
    assert await me.effects(first) == [("terminal", "done")]
    below = psutil.Process(user.home.worker_pid()).children(recursive=True)
    assert not [each for each in below if each.name() == "sleep" and "612" in each.cmdline()]


async def test_a_steering_message_joins_the_turn_between_two_steps(model, talker):
    looking = call("search_files", pattern="x").held(gate := Gate())
    converse(model, {"Look.": [looking]})
    me = talker()
    first = await me.send("Look.")
    await reached(gate)
    steering = await me.send("Only in docs.", busy=BusyMode.STEER)
    queued = await me.send("And then this.")
    gate.release()

    answered = await me.ended(steering)
    assert (answered.id, answered.reply) == (first.id, "Re: Only in docs.")
    assert (await me.ended(queued)).reply == "Re: And then this."
    assert len(model.requests) == 3


async def test_a_steering_message_that_comes_too_late_gets_its_own_turn(model, talker):
    converse(model, {"Say.": [say("Said.").held(gate := Gate())]})
    me = talker()
    await me.send("Say.")
    await reached(gate)
    late = await me.send("Too late.", busy=BusyMode.STEER)
    gate.release()

    assert (await me.ended(late)).reply == "Re: Too late."


async def test_stop_drops_the_messages_that_wait(model, talker):
    converse(model, {"Think.": [say("Never said.").held(gate := Gate())]})
    me = talker()
    turns = [await me.send("Think."), await me.send("Dropped.")]
    await reached(gate)

    assert await me.talk.stop(me.session) == 2

    assert [(await me.ended(turn)).status for turn in turns] == ["cancelled"] * 2
    await me.say("Again.")
    assert "Dropped." not in model.requests[-1].text


async def test_a_turn_that_fails_keeps_its_work_and_the_session_goes_on(user, model, talker):
    converse(model, {"Try.": [call("write_file", path="kept", content=""), error(400, "No.")]})
    me = talker()

    assert (await me.say("Try.")).failure.layer == "provider"
    assert (await me.say("Hello.")).reply == "Re: Hello."
    assert (user.work / "kept").exists()


async def test_the_same_question_in_many_turns_is_no_loop(user, model, talker):
    (user.work / "a").write_text("A")
    converse(model, {"Read.": [call("read_file", path="a"), "Read it."]})
    me = talker()

    assert [(await me.say("Read.")).reply for _ in range(6)] == ["Read it."] * 6


async def test_undo_compensates_the_last_turn_and_hides_it(user, model, talker):
    converse(model, {"Write.": [call("write_file", path="a.txt", content="A"), "Written."]})
    me = talker()
    await me.say("Hello.")
    await me.say("Write.")

    undone = await me.ended(await me.talk.undo(me.session))

    assert "Undone:\n- write_file a.txt: Removed a.txt." in undone.reply
    assert not (user.work / "a.txt").exists()
    await me.say("And now?")
    assert [turn.texts for turn in model.requests[-1].turns if turn.role == "user"] == [
        ["Hello."],
        ["And now?"],
    ]
    undos = [await me.talk.undo(me.session) for _ in range(2)]
    with pytest.raises(UsageError, match="no turn"):
        await me.talk.undo(me.session)
    assert [(await me.ended(undo)).status for undo in undos] == ["succeeded"] * 2


async def test_undo_waits_for_no_message_and_retry_takes_the_steering_along(model, talker):
    first, second = Gate(), Gate()
    looking = call("search_files", pattern="x").held(first)
    converse(model, {"Look.": [looking], "In docs.": [say("Never said.").held(second)]})
    me = talker()
    await me.send("Look.")
    await reached(first)
    await me.send("In docs.", busy=BusyMode.STEER)
    with pytest.raises(UsageError, match="still waiting"):
        await me.talk.undo(me.session)
    first.release()
    await reached(second)

    assert (await me.ended(await me.talk.retry(me.session))).reply == "Re: Look.\n\nIn docs."
    assert model.requests[-1].step == 0


async def test_undo_puts_the_task_list_back(user, model, talker):
    converse(model, {"Plan.": [call("todo", tasks=[{"text": "Ship"}])], "List.": [call("todo")]})
    me = talker()
    await me.say("Plan.")
    await me.talk.undo(me.session)

    await me.say("List.")

    assert user.told() == ["No tasks."]


async def test_a_broken_env_file_fails_a_turn_with_its_line_and_no_more(model, talker):
    converse(model, {"Wait.": [say("Waited.").held(gate := Gate())]})
    me = talker(chat={})
    first, second = await me.send("Wait."), await me.send("Next.")
    await reached(gate)
    me.client.settings.env_file.write_text("not a variable")
    gate.release()

    assert (await me.ended(first)).reply == "Waited."
    assert ".env:1" in (await me.ended(second)).reason


async def test_the_model_hears_what_an_undo_left_standing(user, model, talker):
    converse(model, {"Write.": [call("write_file", path="a.txt", content="A"), "Written."]})
    me = talker()
    await me.say("Write.")
    (user.work / "a.txt").write_text("A person's edit.")

    assert "Not undone" in (await me.ended(await me.talk.undo(me.session))).reply

    await me.say("Hello.")
    assert "write_file a.txt: compensation_failed" in model.requests[-1].text
    assert (user.work / "a.txt").read_text() == "A person's edit."


async def test_retry_does_the_last_turn_again_from_a_clean_start(user, model, talker):
    converse(model, {"Add.": [call("terminal", command="echo line >> log"), "Added."]})
    me = talker()
    await me.say("Add.")

    assert (await me.ended(await me.talk.retry(me.session))).reply == "Added."

    assert (user.work / "log").read_text() == "line\n"
    assert model.requests[2].turns == model.requests[0].turns


async def test_a_branch_shares_the_past_and_not_the_future(model, talker):
    converse(model)
    me = talker()
    await me.say("Shared.")
    branch = talker(await me.talk.branch(me.session))

    await me.say("Only here.")
    await branch.say("Only there.")

    assert "Shared." in model.requests[-1].text and "Only here." not in model.requests[-1].text


async def test_an_undo_in_a_branch_leaves_the_first_sessions_effects(user, model, talker):
    converse(model, {"Write.": [call("write_file", path="a.txt", content="A"), "Written."]})
    me = talker()
    await me.say("Write.")
    branch = talker(await me.talk.branch(me.session))

    undone = await branch.ended(await branch.talk.undo(branch.session))

    assert "Not undone:\n- write_file a.txt" in undone.reply and (user.work / "a.txt").exists()
    await branch.say("Hello.")
    assert "Written." not in model.requests[-1].text


async def test_a_model_and_a_tool_can_be_switched_for_one_session(model, talker):
    converse(model, {"Run.": [call("terminal", command="true")]})
    me = talker()
    await me.say("Hello.")
    await me.talk.choose_model(me.session, "openai/gpt-4o")
    await me.talk.switch_tool(me.session, "terminal", on=False)

    await me.say("Run.")

    last = model.requests[-1]
    assert last.body["model"] == "gpt-4o" and "terminal" not in last.tools
    assert "There is no tool" in last.tool_results[-1]
    standing = await me.talk.session_status(me.session)
    assert (standing.usage.model_calls, standing.tools["terminal"]) == (3, False)


async def test_a_secret_that_is_pasted_is_masked_before_it_is_stored(user, model, talker):
    converse(model)
    turn = await talker().say(f"My key is {user.env['OPENAI_API_KEY']}.")

    assert (
        turn.message == latest_message(model.requests[0])[0] == "My key is [secret:OPENAI_API_KEY]."
    )


@pytest.mark.parametrize("text", [" \n", "x" * 1_000_001, "x" * 50_000], ids=range(3))
async def test_a_message_that_cannot_be_sent_is_refused(user, talker, text):
    me = talker(models={user.env["PERDURE_MODEL"]: {"context_window": 8000}})
    with pytest.raises(UsageError):
        await me.send(text)


async def test_a_profile_has_a_budget_of_its_own(model, talker):
    converse(model)
    assert (await talker(budget={"per_day": {"tokens": 10}}).say("Hi.")).failure.layer == "budget"
    assert (await talker().say("Hi.")).status == "succeeded"
