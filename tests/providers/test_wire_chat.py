"""The ways in which compatible servers bend Chat Completions."""

import json

import pytest

from perdure.core.messages import Message
from perdure.providers.base import ErrorClass, StopReason
from tests.support.model_server import error, raw, say


@pytest.fixture
def wire():
    return "chat"


def stream(*deltas, finish="stop", done=True, content_type="text/event-stream"):
    choices = [{"delta": delta} for delta in deltas]
    choices += [{"finish_reason": finish}] if finish else []
    lines = [json.dumps({"choices": [choice]}) for choice in choices] + ["[DONE]"] * done
    return raw(": working\n\n" + "".join(f"data: {line}\r\n\r\n" for line in lines), content_type)


def piece(name=None, arguments=None, **rest):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}, **rest}]}


A, B = '{"n": 1}', '{"n": 2}'
ONE, TWO = [("f", {"n": 1})], [("f", {"n": 1}), ("f", {"n": 2})]
DEVIATIONS = {
    "no index": ([piece("f", A, id="a"), piece("f", "", id="b"), piece(None, B)], TWO),
    "one index and one id": ([piece("f", A, index=0, id="a"), piece("f", B, index=0, id="a")], TWO),
    "one index and id, opened empty": (
        [
            piece("f", "", index=0),
            piece(None, A, index=0),
            piece("f", "", index=0),
            piece(None, B, index=0),
        ],
        TWO,
    ),
    "interleaved": (
        [piece("f", A[:3], index=0), piece("f", B, index=1), piece(None, A[3:], index=0)],
        TWO,
    ),
    "a name and a new id each time": (
        [piece("f", A[:3], index=0, id="a"), piece("f", A[3:], index=0, id="b")],
        ONE,
    ),
    "the name again at the end": ([piece("f", A, index=0), piece("f", "", index=0)], ONE),
    "all of it again at the end": ([piece("f", A, index=0), piece("f", A, index=0)], ONE),
    "opened with braces": ([piece("f", "{}", index=0), piece(None, A, index=0)], ONE),
    "opened with braces, named twice": ([piece("f", "{}", index=0), piece("f", A, index=0)], ONE),
    "an object for arguments": ([piece("f", {"n": 1}, index=0)], ONE),
}


@pytest.mark.parametrize(("deltas", "meant"), DEVIATIONS.values(), ids=DEVIATIONS)
async def test_calls_are_neither_merged_nor_doubled(talk, server, deltas, meant):
    server.script(stream(*deltas))
    made = (await talk.ask()).message.calls
    assert [(each.name, each.arguments) for each in made] == meant
    assert not any(each.problem for each in made)


@pytest.mark.parametrize(
    "reply",
    [
        stream({"content": "Hi 😀"}, done=False),
        stream({"content": "Hi 😀"}, finish=None),
        stream({"content": "Hi 😀"}, finish="eos"),
        stream({"content": "Hi 😀"}, content_type="text/plain"),
        stream({"content": [{"type": "text", "text": "Hi 😀"}], "tool_calls": None}),
        stream({"content": "Hi \ud83d"}, {"content": "\ude00"}),
    ],
)
async def test_a_whole_reply_is_taken_in_an_odd_stream(talk, server, reply):
    server.script(reply)
    answer = await talk.ask()
    assert (answer.message.text, answer.stop) == ("Hi 😀", StopReason.DONE)


@pytest.mark.parametrize(
    "reply",
    [
        stream(piece("f", A[:3], index=0), finish=None),
        stream(piece("f", "", index=0), finish=None),
        stream(piece("f", A, index=0), finish=None, done=False),
        stream({"content": "Half"}, finish="error"),
    ],
)
async def test_a_reply_that_may_be_partial_is_not_taken(talk, server, reply):
    server.script(reply)
    assert (await talk.failure()).kind is ErrorClass.RETRY


async def test_a_refusal_is_one(talk, server):
    server.script(stream({"refusal": "I will not."}))
    reply = await talk.ask()
    assert (reply.stop, reply.message.text) == (StopReason.REFUSED, "I will not.")


async def test_signatures_go_back_whole(talk, server):
    thought = {"type": "reasoning.text", "index": 0}
    signed = {"google": {"thought_signature": "abc"}}
    deltas = [
        {"reasoning_details": [thought | {"text": "One "}]},
        {"reasoning_details": [thought | {"text": "two.", "signature": "xyz"}]},
        piece("f", A, index=0, extra_content=signed),
    ]
    server.script(stream(*deltas), "Done.")
    await talk.step()
    await talk.step()
    sent = server.requests[-1].items[2]
    assert sent["reasoning_details"] == [thought | {"text": "One two.", "signature": "xyz"}]
    assert sent["tool_calls"][0]["extra_content"] == signed


async def test_a_refused_parameter_is_left_out_from_then_on(talk, server):
    def old_server(request):
        unknown = [n for n in ("stream_options", "max_completion_tokens") if n in request.body]
        return (
            error(422, f"Extra inputs are not permitted: {unknown[0]}") if unknown else say("Hi.")
        )

    server.respond = old_server
    assert (await talk.ask()).usage.estimated
    await talk.ask()
    assert [request.body.get("max_tokens") for request in server.requests] == [
        None,
        None,
        4000,
        4000,
    ]


async def test_a_complaint_about_the_caps_value_teaches_nothing(talk, server):
    server.script(error(400, "max_completion_tokens is too large"))
    assert "too large" in (await talk.failure()).message
    server.script("Hi.")
    await talk.ask()
    assert "max_completion_tokens" in server.requests[-1].body


async def test_ollama_is_given_the_cap_under_the_name_that_it_honours(converse, server):
    server.script("Hi.")
    talk = converse(server.env("ollama"))
    talk.write_config(providers={"ollama": {"wire": "chat"}})
    await talk.ask()
    assert server.requests[0].body["max_tokens"] == 4000


async def test_user_messages_that_follow_each_other_are_sent_as_one(talk, server):
    server.script("First.", "Second.")
    talk.messages += map(Message.user, ("Two.", "Three."))
    await talk.step()
    talk.messages += map(Message.user, ("Four.", "Five."))

    await talk.ask()

    contents = [item["content"] for item in server.requests[-1].items[1:]]
    assert contents == ["Go.\n\nTwo.\n\nThree.", "First.", "Four.\n\nFive."]
