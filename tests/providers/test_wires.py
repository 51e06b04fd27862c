"""What holds on all three wire formats."""

import asyncio
import gc
import json
import weakref

import pytest

from perdure.core.messages import Message, Text, TokenUsage, ToolCall
from perdure.providers import connections
from perdure.providers.base import ErrorClass, StopReason
from perdure.providers.memo import Memo
from tests.support.images import PNG, stored
from tests.support.model_server import KEY, Answer, Gate, call, calls, raw_call, say


async def test_a_call_and_its_result_make_the_round_trip(talk, server, wire):
    server.script(call("read_file", path="naïve 😀.txt").saying("Reading."), "It says hello.")
    first = await talk.step(result="hello")
    second = await talk.step()

    [made] = first.message.calls
    assert (made.name, made.arguments, made.problem) == (
        "read_file",
        {"path": "naïve 😀.txt"},
        None,
    )
    assert (second.message.text, second.stop) == ("It says hello.", StopReason.DONE)
    assert second.message.model == talk.env["PERDURE_MODEL"]
    assert talk.pieces == ["Read", "ing.", "It says", " hello."]
    sent = server.requests[-1]
    assert (sent.wire, sent.step, sent.system, sent.max_tokens) == (wire, 1, "Be brief.", 4000)
    assert (sent.tools, sent.tool_results) == (["read_file"], ["hello"])
    assert sent.headers["authorization"] == f"Bearer {KEY}"


async def test_text_is_shown_before_the_reply_ends(talk, server):
    gate = Gate()
    server.script(say("one two ").held(gate, mid_stream=True))
    asking = asyncio.create_task(talk.ask())
    while not talk.pieces and not asking.done():
        await asyncio.sleep(0.01)
    assert talk.pieces == ["one "]
    gate.release()
    assert (await asking).message.text == "one two "


async def test_input_tokens_include_the_cached_ones(talk, server):
    server.script(say("Hi.").with_usage(1000, 7, cache_read=600, cache_write=300))
    assert (await talk.ask()).usage == TokenUsage(
        input_tokens=1000, output_tokens=7, cache_read_tokens=600, cache_write_tokens=300
    )


async def test_missing_usage_is_estimated_and_marked(talk, server):
    talk.messages = [Message.user("word " * 1000)]
    server.script(say("word " * 100).without_usage())
    usage = (await talk.ask()).usage
    assert usage.estimated
    assert 1000 <= usage.input_tokens <= 1500
    assert 100 <= usage.output_tokens <= 150


@pytest.mark.parametrize("cleanly", [True, False])
@pytest.mark.parametrize("reply", [call("read_file", path="a.txt"), say("Half of this.")])
async def test_a_stream_that_stops_early_yields_no_reply(talk, server, reply, cleanly):
    server.script(reply.cut_off(cleanly=cleanly))
    failure = await talk.failure()
    assert (failure.kind, failure.maybe_billed) == (ErrorClass.RETRY, True)


@pytest.mark.parametrize(
    ("why", "stop"), [("length", StopReason.LENGTH), ("refused", StopReason.REFUSED)]
)
async def test_no_call_of_an_unfinished_reply_may_run(talk, server, why, stop):
    both = calls(call("read_file", path="a"), raw_call("read_file", '{"path": "b'))
    server.script(both.stopped(why), "Sorry.")
    reply = await talk.step()
    assert reply.stop is stop
    assert [bool(each.problem) for each in reply.message.calls] == [True, True]
    assert (await talk.step()).message.text == "Sorry."


async def test_a_reply_that_used_its_whole_cap_counts_as_cut_off(talk, server):
    server.script(say("Said to be complete").with_usage(10, 50))
    assert (await talk.ask(cap=50)).stop is StopReason.LENGTH


@pytest.mark.parametrize("sent_id", ["call_0", ""])
async def test_each_call_gets_its_own_id_whatever_the_server_sends(talk, server, sent_id):
    both = calls(call("read_file", path="a"), call("read_file", path="b")).with_call_id(sent_id)
    server.script(both, both, "Done.")
    made = [each for _ in range(3) for each in (await talk.step()).message.calls]
    assert [each.arguments["path"] for each in made] == ["a", "b", "a", "b"]
    assert len({each.id for each in made}) == 4
    assert [c[0] for turn in server.requests[-1].turns for c in turn.calls] == [c.id for c in made]


@pytest.mark.parametrize(
    "arguments",
    ['{"path": "a', "{'path': 1}", "[1]", '{"n": NaN}', '{"n": 1e999}', '{"a":' + "[" * 5000],
    ids=["cut", "quotes", "list", "nan", "infinite", "deep"],
)
async def test_bad_arguments_are_a_problem_and_the_history_stays_valid(talk, server, arguments):
    server.script(raw_call("read_file", arguments), "Sorry.")
    [made] = (await talk.step()).message.calls
    assert made.arguments == {}
    assert "not a JSON object" in made.problem
    assert (await talk.step()).message.text == "Sorry."


@pytest.mark.parametrize(
    ("arguments", "meant"), [("", {}), ("null", {}), (json.dumps('{"a": 1}'), {"a": 1})]
)
async def test_arguments_with_one_plain_meaning_are_taken(talk, server, arguments, meant):
    server.script(raw_call("read_file", arguments))
    [made] = (await talk.ask()).message.calls
    assert (made.arguments, made.problem) == (meant, None)


@pytest.mark.parametrize("name", ["multi_tool_use.parallel", "", "x" * 300], ids=len)
async def test_an_invented_tool_name_does_not_spoil_later_requests(talk, server, name):
    server.script(call(name), "Sorry.")
    assert (await talk.step()).message.calls[0].name == name
    assert (await talk.step()).message.text == "Sorry."


@pytest.mark.parametrize(
    "empty", [Answer(), say(" \n"), Answer().thinking("Hm.").stopped("length")]
)
async def test_an_empty_reply_can_be_followed_by_a_nudge(talk, server, empty):
    server.script(empty, "Here it is.")
    await talk.step()
    talk.messages.append(Message.user("You said nothing."))
    assert (await talk.step()).message.text == "Here it is."


async def test_empty_and_unencodable_content_is_made_fit_to_send(talk, server):
    server.script(call("read_file"), "Done.")
    talk.system, talk.tools, talk.messages = "", [], [Message.user("half an emoji \ud83d")]
    reply = await talk.ask()
    talk.messages += [reply.message, Message.result(reply.message.calls[0].id, "", is_error=True)]
    assert (await talk.ask(cap=1)).message.text == "Done."


CALLING = Message(role="assistant", parts=(ToolCall(id="a", name="read_file"),))


@pytest.mark.parametrize(
    "rest",
    [
        [CALLING],
        [Message.result("a", "ok")],
        [CALLING, Message.user("Hello?"), Message.result("a", "ok")],
        [CALLING, Message.result("a", "ok"), Message.result("a", "ok")],
    ],
)
async def test_a_history_with_an_unpaired_call_is_never_sent(talk, server, rest):
    talk.messages += rest
    failure = await talk.failure()
    assert (failure.kind, failure.maybe_billed, server.requests) == (ErrorClass.FATAL, False, [])


async def test_reasoning_goes_back_to_its_own_model_and_to_no_other(talk, server, wire):
    server.script(call("read_file").saying("Reading.").thinking("A private thought."), "Done.")
    await talk.step()
    talk.messages = [Message.model_validate_json(m.model_dump_json()) for m in talk.messages]
    await talk.ask()
    assert "A private thought." in json.dumps(server.requests[-1].body)
    assert "private" not in "".join(talk.pieces)

    for other in ("chat", "responses", "anthropic"):
        talk.env.update(server.env(other, model="fallback"))
        assert (await talk.ask()).message.text == "Done."
        sent = json.dumps(server.requests[-1].body)
        assert "private" not in sent
        assert "phase" not in sent


async def test_requests_differ_only_in_their_appended_messages(talk, server):
    server.respond = lambda request: call("read_file", path=str(request.step)).thinking("Next.")
    talk.configure(thinking=True)
    for _ in range(3):
        await talk.step()
    _, before, after = server.requests
    assert after.items[: len(before.items)] == before.items
    assert after.body | {"messages": 0, "input": 0} == before.body | {"messages": 0, "input": 0}


async def test_a_server_may_ignore_stream(talk, server):
    server.script(call("read_file", path="a").saying("Reading.").with_usage(9, 5).unstreamed())
    reply = await talk.ask()
    assert reply.message.calls[0].arguments == {"path": "a"}
    assert (talk.pieces, reply.usage) == (["Reading."], TokenUsage(input_tokens=9, output_tokens=5))


async def test_steps_share_one_connection(talk, server):
    server.respond = call("read_file")
    for _ in range(3):
        await talk.step()
    assert len({request.connection for request in server.requests}) == 1


@pytest.mark.parametrize("mid_stream", [False, True])
async def test_cancelling_hangs_up(talk, server, mid_stream):
    gate = Gate()
    server.script(say("Never finished.").held(gate, mid_stream=mid_stream))
    asking = asyncio.create_task(talk.ask())
    assert await asyncio.to_thread(gate.reached.wait, 120)
    asking.cancel()
    with pytest.raises(asyncio.CancelledError):
        await asking
    assert await asyncio.to_thread(gate.abandoned.wait, 60)


@pytest.mark.parametrize("mid_stream", [False, True])
async def test_silence_times_out(talk, server, mid_stream):
    talk.configure(timeout=1)
    server.script(say("Never finished.").held(Gate(), mid_stream=mid_stream))
    failure = await talk.failure()
    assert (failure.kind, failure.maybe_billed) == (ErrorClass.RETRY, True)
    assert "1s of silence" in failure.message


@pytest.mark.parametrize("reply", [say("x" * 50_000), say("x" * 50_000).unstreamed()])
async def test_an_oversized_reply_is_refused(talk, server, monkeypatch, reply):
    monkeypatch.setattr(connections, "MAX_REPLY_BYTES", 20_000)
    server.script(reply)
    failure = await talk.failure()
    assert failure.kind is ErrorClass.FATAL
    assert "larger than" in failure.message


async def test_an_error_in_the_callback_is_not_blamed_on_the_provider(talk, server):
    class Full(list):
        def append(self, text):
            raise ValueError("The disk is full.")

    talk.pieces = Full()
    server.script("Hello.")
    with pytest.raises(ValueError, match="disk"):
        await talk.ask()


def test_a_message_is_converted_once_and_then_forgotten_with_it():
    converted = []

    def convert(message):
        converted.append(message.text)
        return Text(text=message.text)

    memo, history = Memo(convert), [Message.user("a")]
    result = weakref.ref(memo.each(history)[0])
    history.append(Message.user("b"))
    assert [part.text for part in memo.each(history)] == converted == ["a", "b"]
    history.clear()
    gc.collect()
    assert result() is None


async def test_an_image_goes_with_its_message(talk, server, wire):
    image = stored(PNG)
    talk.messages = [Message(role="user", parts=(Text(text="What is this?"), image))]
    server.script("A picture.")

    await talk.ask()

    url = f"data:image/png;base64,{image.data}"
    source = {"type": "base64", "media_type": "image/png", "data": image.data}
    assert (
        server.requests[0].items[-1]["content"][-1]
        == {
            "chat": {"type": "image_url", "image_url": {"url": url}},
            "responses": {"type": "input_image", "image_url": url, "detail": "auto"},
            "anthropic": {"type": "image", "source": source},
        }[wire]
    )
    assert "What is this?" in server.requests[0].text
