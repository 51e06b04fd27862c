"""No prompt is shortened in silence by Ollama or LM Studio."""

import pytest

from perdure.core.messages import Message, Text
from perdure.providers.base import ErrorClass, StopReason
from tests.support.images import PNG, stored
from tests.support.model_server import LocalServer, call, calls, error, model_gone, say


@pytest.fixture
def wire(server):
    server.local, server.respond = LocalServer("ollama"), "Hello."
    return "ollama"


def history(tokens):
    answer = Message(role="assistant", parts=(Text(text="Noted."),))
    return [Message.user("the " * tokens), answer, Message.user("Go on.")]


async def test_ollama_reads_a_prompt_beyond_its_own_default_window(talk, server):
    talk.messages = history(20_000)

    assert (await talk.ask()).usage.input_tokens > 20_000
    assert server.local.dropped == [] and server.requests[0].body["shift"] is False


async def test_a_stated_window_reaches_ollama_and_passing_it_is_an_overflow(talk, server):
    talk.configure(context_window=8000)
    talk.messages = history(7000)
    await talk.ask()
    talk.messages = history(9000)
    failure = await talk.failure()

    assert (failure.kind, server.local.dropped) == (ErrorClass.OVERFLOW, [])
    assert "perdure config set models.ollama/qwen3.context_window" in failure.message


async def test_a_prompt_beyond_our_default_gets_the_servers_own_window(talk, server):
    talk.messages = history(40_000)
    assert (await talk.failure()).kind is ErrorClass.OVERFLOW
    server.local.window = 65_536
    assert (await talk.ask()).usage.input_tokens > 40_000


@pytest.mark.parametrize(
    ("provider", "software", "fix"),
    [("lmstudio", "lmstudio", "larger context length"), ("openai", "ollama", "provider `ollama`")],
)
async def test_a_prompt_that_was_shortened_is_an_overflow(
    converse, server, provider, software, fix
):
    server.local, server.respond = LocalServer(software), "Hello."
    url = {f"{provider.upper()}_BASE_URL": f"{server.url}/v1"}
    talk = converse({"PERDURE_MODEL": f"{provider}/qwen3", **url})
    talk.messages = history(3500)
    assert (await talk.ask()).message.text == "Hello."

    talk.messages = history(5000)
    failure = await talk.failure()
    assert len(server.local.dropped) == 1
    assert failure.kind is ErrorClass.OVERFLOW and failure.usage.input_tokens < 4096
    assert "window of 4,096" in failure.message and fix in failure.message
    assert server.requests[-1].body["max_tokens"] == 4000


async def test_ollama_gets_each_result_with_its_tools_name_and_its_images(talk, server):
    server.script(calls(call("read_file", path="a"), call("other")), "Next\x85line.")
    reply = await talk.ask()
    first, second = reply.message.calls
    picture = stored(PNG)
    results = Message.result(second.id, "2", images=(picture,)), Message.result(first.id, "1")
    talk.messages += [reply.message, *results]

    assert (await talk.ask()).message.text == "".join(talk.pieces) == "Next\x85line."
    assert first.arguments == {"path": "a"}
    assert [(each["tool_name"], each.get("images")) for each in server.requests[1].items[3:]] == [
        ("other", [picture.data]),
        ("read_file", None),
    ]


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (say("Half of this.").cut_off(), ErrorClass.RETRY),
        (say("Half of this.").failing(error(500, "The runner stopped.")), ErrorClass.RETRY),
        (model_gone(), ErrorClass.MODEL_GONE),
    ],
)
async def test_ollamas_failures_are_classed(talk, server, reply, kind):
    server.script(reply)
    failure = await talk.failure()
    assert (failure.kind, failure.usage) == (kind, None)


async def test_no_call_runs_from_a_reply_that_ollama_cut_off(talk, server):
    server.script(call("read_file").stopped("length").unstreamed())
    reply = await talk.ask()
    assert reply.stop is StopReason.LENGTH and reply.message.calls[0].problem
