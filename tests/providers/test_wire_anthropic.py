import pytest

from perdure.core.messages import Message, Reasoning
from perdure.providers.base import ErrorClass, StopReason
from tests.support.model_server import call, calls, error, say


@pytest.fixture
def wire():
    return "anthropic"


async def test_the_prompt_and_the_history_are_marked_for_caching(talk, server):
    server.script("Hi.")
    await talk.ask()
    body = server.requests[0].body
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert "thinking" not in body


async def test_the_results_of_one_reply_share_one_turn(talk, server):
    server.script(calls(call("read_file"), call("read_file")), "Done.")
    await talk.step()
    talk.messages.append(Message.user("Hurry."))
    await talk.step()
    blocks = server.requests[-1].items[-1]["content"]
    assert [block["type"] for block in blocks] == ["tool_result", "tool_result", "text"]


@pytest.mark.parametrize(
    ("model", "cap", "thinking"),
    [
        ("claude-sonnet-5-6", 8192, {"type": "adaptive", "display": "updates"}),
        ("claude-sonnet-4-6", 500, {"type": "adaptive"}),
        ("claude-haiku-4-5", 8192, {"type": "enabled", "budget_tokens": 4096}),
        ("claude-haiku-4-5", 7000, {"type": "enabled", "budget_tokens": 4096}),
        ("claude-opus-4-5-20251101", 3000, {"type": "enabled", "budget_tokens": 1500}),
        ("claude-haiku-4-5", 1000, None),
    ],
)
async def test_thinking_fits_the_model_and_the_output_cap(converse, server, model, cap, thinking):
    talk = converse(server.env("anthropic", model))
    talk.configure(thinking=True)
    server.script("Hi.")
    await talk.ask(cap)
    assert (server.requests[0].body.get("thinking"), server.requests[0].max_tokens) == (
        thinking,
        cap,
    )


async def test_a_conversation_goes_on_after_its_start_was_rewritten(talk, server):
    server.script(call("read_file").thinking("Hm."), "Done.")
    await talk.step()
    talk.messages[0] = Message.user("A summary of what came before.")
    assert (await talk.ask()).message.text == "Done."


async def test_altered_thinking_is_refused_for_good(talk, server):
    server.script(call("read_file").thinking("Hm."), "Done.")
    thought, made = (await talk.step()).message.parts
    altered = Reasoning(echo=thought.echo | {"signature": "other"})
    talk.messages[1] = talk.messages[1].model_copy(update={"parts": (altered, made)})
    assert (await talk.failure()).kind is ErrorClass.FATAL


@pytest.mark.parametrize(
    ("reason", "stop"),
    [("pause_turn", StopReason.PAUSED), ("model_context_window_exceeded", StopReason.LENGTH)],
)
async def test_stop_reasons_are_translated(talk, server, reason, stop):
    server.script(say("So far.").stopped(reason))
    assert (await talk.ask()).stop is stop


async def test_a_reply_that_broke_its_schema_is_asked_for_again(talk, server):
    server.script(call("read_file").stopped("schema_enforcement_failed"))
    failure = await talk.failure()
    assert (failure.kind, failure.maybe_billed) == (ErrorClass.RETRY, True)


@pytest.mark.parametrize(
    "refusal", [say("").stopped("refused"), say("").stopped("refused").unstreamed()]
)
async def test_a_refusal_says_why(talk, server, refusal):
    server.script(refusal)

    assert (await talk.ask()).stop_details == (
        "This request was declined because it could enable cyber harm. (category: cyber)"
    )


@pytest.mark.parametrize(
    ("model", "kind", "effort"),
    [
        ("claude-sonnet-4-6", "disabled", None),
        ("claude-sonnet-5-5", "between_tools", None),
        ("claude-sonnet-5-6", "adaptive", {"effort": "low"}),
    ],
)
async def test_effort_none_is_the_least_thinking_that_a_model_takes(
    converse, server, model, kind, effort
):
    talk = converse(server.env("anthropic", model))
    talk.configure(reasoning_effort="none")
    server.script("Hi.")
    await talk.ask()
    server.requests.clear()
    await talk.ask()

    [sent] = server.requests
    assert (sent.body["thinking"]["type"], sent.body.get("output_config")) == (kind, effort)


@pytest.mark.parametrize("effort", [None, "none", "high"])
@pytest.mark.parametrize("streamed", [True, False])
async def test_a_note_between_calls_is_text_and_goes_back_as_it_came(
    converse, server, effort, streamed
):
    talk = converse(server.env("anthropic", "claude-sonnet-5-5"))
    talk.configure(reasoning_effort=effort)
    first = call("read_file").thinking("Hm.").saying("Right.").noting("I will read the log.")
    server.script(first if streamed else first.unstreamed(), "Done.")
    reply = await talk.step()
    assert reply.message.text == "".join(talk.pieces) == "Right.\n\nI will read the log."

    await talk.ask()
    blocks = server.requests[-1].items[1]["content"]
    assert [block["type"] for block in blocks] == ["thinking", "text", "thinking", "tool_use"]
    assert blocks[2]["thinking"] == "I will read the log."

    talk.messages[0] = Message.user("A summary of what came before.")
    assert (await talk.ask()).message.text == "Done."


async def test_neither_reasoning_nor_a_note_that_leads_to_no_call_is_an_answer(converse, server):
    server.script(call("read_file").thinking("Hm."))
    assert (await converse(server.env("anthropic")).ask()).message.text == ""

    server.script(say("").noting("This part of the response was interrupted.").stopped("length"))
    talk = converse(server.env("anthropic", "claude-sonnet-5-5"))
    assert ((await talk.ask()).message.text, talk.pieces) == ("", [])


async def test_a_gateway_that_drops_the_beta_header_is_not_asked_for_notes(converse, server):
    refusal = error(400, "thinking.adaptive.display: Input should be 'summarized', 'omitted'")
    server.respond = lambda request: refusal if request.shows_updates else "Hi."

    assert (await converse(server.env("anthropic", "claude-opus-5-5")).ask()).message.text == "Hi."
    assert "anthropic-beta" not in server.requests[-1].headers


async def test_a_key_that_spans_workspaces_works_once_one_is_named(talk, server):
    server.workspace, server.respond = "wrkspc_01", "Hi."
    failure = await talk.failure()
    assert failure.kind is ErrorClass.CREDENTIALS
    assert failure.message.endswith("`perdure config set ANTHROPIC_WORKSPACE_ID`.")

    talk.env["ANTHROPIC_WORKSPACE_ID"] = "wrkspc_01…"
    assert "Copy the id again" in (await talk.failure()).message
    talk.env["ANTHROPIC_WORKSPACE_ID"] = "wrkspc_01"
    assert (await talk.ask()).message.text == "Hi."
