"""How a reply ends: refused, with a malformed call, for an unknown reason, or broken off."""

import json

import pytest

from perdure.core.messages import TokenUsage
from perdure.providers.base import ReplyDefect, StopReason
from tests.support.model_server import call, error, raw, say

USAGE = {"prompt_tokens": 70, "completion_tokens": 5}


def ending(usage=USAGE, **choice):
    return raw(json.dumps({"choices": [choice], "usage": usage}), "application/json")


async def test_an_empty_reply_with_an_unknown_reason_is_unusable(talk, server):
    server.script(say("").stopped("something_new").with_usage(70, 5))
    failure = await talk.failure()

    assert (failure.flaw, failure.usage) == (
        ReplyDefect.EMPTY,
        TokenUsage(input_tokens=70, output_tokens=5),
    )
    assert failure.message.endswith(f"`something_new`. {ReplyDefect.EMPTY}")


async def test_an_answer_with_an_unknown_reason_is_kept(talk, server):
    server.script(say("Hello.").stopped("eos"))
    assert (await talk.ask()).message.text == "Hello."


@pytest.mark.parametrize(
    "reply",
    [
        say("").stopped("function_call_filter: MALFORMED_FUNCTION_CALL").with_usage(70, 5),
        call("a").saying("Now.").stopped("MALFORMED_FUNCTION_CALL").with_usage(70, 5),
        ending(finish_reason="error", native_finish_reason="MALFORMED_FUNCTION_CALL"),
    ],
)
async def test_a_reply_with_a_malformed_call_is_unusable(converse, server, reply):
    server.script(reply)
    failure = await converse(server.env()).failure()

    assert (failure.flaw, failure.usage.input_tokens) == (ReplyDefect.MALFORMED_CALL, 70)
    assert "MALFORMED_FUNCTION_CALL" in failure.message


async def test_a_refusal_has_details_on_every_wire(talk, server):
    server.script(say("").stopped("refused"))
    reply = await talk.ask()
    assert reply.stop is StopReason.REFUSED
    assert "content_filter" in reply.stop_details or "cyber" in reply.stop_details


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (say("Half").stopped("content_filter: RECITATION"), "content_filter: RECITATION"),
        (ending(finish_reason="content_filter: PROHIBITED_CONTENT"), "PROHIBITED_CONTENT"),
        (ending(finish_reason="stop", message={"refusal": "I cannot help."}), "I cannot help."),
        (
            ending(
                finish_reason="content_filter",
                content_filter_results={
                    "hate": {"filtered": False},
                    "violence": {"filtered": True},
                },
            ),
            "content_filter (violence)",
        ),
        (error(400, "The prompt triggered the policy.", code="content_filter"), "the policy"),
        (error(403, 'Your input was flagged for "violence".'), "flagged"),
    ],
)
async def test_each_form_of_a_refusal_says_why(converse, server, reply, said):
    server.script(reply)
    refusal = await converse(server.env()).ask()
    assert (refusal.stop, len(server.requests)) == (StopReason.REFUSED, 1)
    assert said in refusal.stop_details


@pytest.mark.parametrize("broken", [say("Half.").cut_off(), say("Half.").failing(error(500))])
async def test_the_usage_of_a_broken_reply_is_unknown(talk, server, broken):
    server.script(broken)
    assert (await talk.failure()).usage is None


async def test_final_usage_that_comes_with_a_failure_is_kept(converse, server):
    failed = {"status": "failed", "usage": {"input_tokens": 70, "output_tokens": 5}}
    event = json.dumps({"type": "response.failed", "response": failed})
    for wire, reply in {
        "chat": say("Half.").stopped("insufficient_system_resource").with_usage(70, 5),
        "responses": raw(f"data: {event}\n\n", "text/event-stream"),
    }.items():
        server.script(reply)
        failure = await converse(server.env(wire)).failure()
        assert failure.usage == TokenUsage(input_tokens=70, output_tokens=5)
