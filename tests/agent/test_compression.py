"""Compression is a view. Whatever the summariser does, nothing is lost and each request fits."""

import pytest

from perdure.store import transcript
from tests.support.conversations import converse, is_summary, make_profile
from tests.support.model_server import WIRES, Answer, attempts, call, error, overflow

TOOLS = {"tools": ["files", "todo"]}
FILLER = " and so on" * 300


def small(user, window=6000, **more):
    return {"chat": TOOLS, "models": {user.env["PERDURE_MODEL"]: {"context_window": window}}} | more


async def lineage(me):
    cuts = await me.client.store.read(transcript.compressions, transcript.id_for(me.session))
    return [(cut.cause, cut.method) for cut in reversed(cuts)]


async def chatter(me, count):
    for number in range(count):
        assert (await me.say(f"Message {number}{FILLER}")).status == "succeeded"


@pytest.mark.parametrize("wire", WIRES)
async def test_a_long_session_stays_in_its_window_and_keeps_every_original(
    user, model, talker, wire
):
    user.env |= model.env(wire)
    planning = call("todo", tasks=[{"text": "Ship it"}])
    converse(model, {"Begin.": [call("write_file", path="a.txt", content="A"), planning, "Begun."]})
    me = talker(**small(user))
    await me.say("Begin.")
    await chatter(me, 9)

    assert set(await lineage(me)) == {("threshold", "summary")}
    assert all(len(request.text) / 4 + request.max_tokens < 6000 for request in model.requests)
    last = model.requests[-1].text
    assert "Begin." in last and "A summary." in last and "Message 0" not in last
    assert "write_file a.txt: done" in last and "[ ] Ship it" in last
    stored = await me.client.store.read(transcript.since, transcript.id_for(me.session), 0)
    assert sum(said.message.text.endswith(FILLER) for said in stored) == 9


async def test_old_tool_output_goes_first_and_costs_no_summary(user, model, talker):
    for number in range(6):
        (user.work / str(number)).write_text("word " * 560)
    converse(model, {f"Read {n}.": [call("read_file", path=str(n))] for n in range(6)})
    me = talker(**small(user, chat={"tools": "read_file"}))
    for number in range(6):
        await me.say(f"Read {number}.")

    assert set(await lineage(me)) == {("threshold", "prune")}
    assert not any(map(is_summary, model.requests))
    assert "were left out" in user.told()[0] and "were left out" not in user.told()[-1]


async def test_by_hand_it_starts_no_turn_and_takes_a_focus(model, talker):
    converse(model)
    me = talker(chat=TOOLS)
    await chatter(me, 4)

    turn = await me.ended(await me.talk.compress(me.session, "the weather"))

    assert turn.reply.startswith("Compressed from") and len(model.requests) == 5
    assert is_summary(model.requests[-1]) and "the weather" in model.requests[-1].text
    await me.say("Next.")
    assert "A summary." in model.requests[-1].text


async def test_the_main_model_takes_over_from_a_summariser_that_fails(user, model, talker):
    converse(model, summary=lambda r: error(401) if r.body["model"] == "gpt-4o" else "By main.")
    me = talker(**small(user, compression={"model": "openai/gpt-4o"}))
    await chatter(me, 5)

    asked = [request.body["model"] for request in model.requests if is_summary(request)]
    assert asked[:2] == ["gpt-4o", "gpt-4.1"] and "By main." in model.requests[-1].text


@pytest.mark.parametrize(
    ("summary", "tries"), [(error(500), 2), ("", 1), ("Longer. " * 3000, 1)], ids=range(3)
)
async def test_with_no_useful_summary_it_trims_after_bounded_tries(model, talker, summary, tries):
    converse(model, summary=summary)
    me = talker(chat=TOOLS)
    await chatter(me, 4)

    await me.ended(await me.talk.compress(me.session))
    await me.say("Next.")

    assert await lineage(me) == [("by_hand", "trim")]
    assert sum(map(is_summary, model.requests)) == tries
    assert "User: Message 1" in model.requests[-1].text


async def test_an_overflow_compresses_and_asks_again(model, talker):
    converse(model, {"One more.": [attempts(overflow(), "It fits now.")]})
    me = talker(chat=TOOLS)
    await chatter(me, 4)

    assert (await me.say("One more.")).reply == "It fits now."
    assert await lineage(me) == [("overflow", "summary")]


async def test_an_overflow_that_nothing_cures_fails_the_turn_and_undo_mends_it(model, talker):
    converse(model, {"Too much.": [overflow()]})
    me = talker(chat=TOOLS)
    await chatter(me, 3)

    assert (await me.say("Too much.")).failure.layer == "provider"
    assert len(await lineage(me)) <= 3
    await me.ended(await me.talk.undo(me.session))
    assert (await me.say("Less.")).reply == "Re: Less."


async def test_undo_drops_a_summary_of_the_turn_that_it_takes_back(model, talker):
    converse(model, summary="It holds the last turn.")
    me = talker(chat=TOOLS)
    await chatter(me, 4)
    await me.ended(await me.talk.compress(me.session))

    await me.ended(await me.talk.undo(me.session))
    await me.say("Next.")

    last = model.requests[-1].text
    assert "Message 2" in last and "Message 3" not in last and "It holds" not in last


def test_a_long_contract_run_is_compressed_and_keeps_its_brief(user, model):
    steps = iter(range(12))

    def respond(request):
        if is_summary(request):
            return "A summary."
        step = next(steps, None)
        writing = call("write_file", path=f"{step}.txt", content=FILLER)
        return "Done." if step is None else Answer(text="Working.", calls=writing.calls)

    model.respond = respond
    run = user.run(tools="write_file", profile=make_profile(user, **small(user)))

    assert run["report"] == "Done." and len(run["effects"]) == 12
    last = model.requests[-1].text
    assert "make this true: The job is done." in last and "write_file 8.txt: done" in last
    assert all(len(request.text) / 4 + request.max_tokens < 6000 for request in model.requests)
