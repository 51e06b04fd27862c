import pytest

from perdure.providers.base import ErrorClass, ProviderError
from tests.support.model_server import call, error


async def test_a_call_is_required_except_of_claude(talk, server, wire):
    server.respond = call("read_file")
    await talk.ask()
    await talk.ask(requires_call=True)

    sent = [request.body.get("tool_choice") for request in server.requests]
    assert sent == [None, None if wire == "anthropic" else "required"]


@pytest.mark.parametrize("wire", ["chat", "responses"])
@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Thinking mode does not support this tool_choice"),
        error(404, "No endpoints found that support the provided 'tool_choice' value."),
        error(422, "Forced function calling is not supported."),
    ],
)
async def test_a_server_that_refuses_it_in_any_words_is_not_asked_again(talk, server, refusal):
    server.respond = lambda request: refusal if "tool_choice" in request.body else "Hello."
    for _ in range(2):
        assert (await talk.ask(requires_call=True)).message.text == "Hello."
    assert len(server.requests) == 3


@pytest.mark.parametrize("wire", ["chat"])
async def test_a_refusal_for_another_cause_teaches_nothing(talk, server):
    server.respond = error(400, "Something else.")
    with pytest.raises(ProviderError, match="Something else"):
        await talk.ask(requires_call=True)
    server.respond = "Hello."
    await talk.ask(requires_call=True)

    assert ["tool_choice" in request.body for request in server.requests] == [True, False, True]


@pytest.mark.parametrize("wire", ["chat"])
async def test_after_groq_fails_a_reply_without_a_call_the_retry_may_answer(talk, server):
    said = "Tool choice is required, but model did not call a tool"
    refusal = error(400, said, code="tool_use_failed")
    server.respond = lambda request: refusal if "tool_choice" in request.body else "Hello."
    with pytest.raises(ProviderError, match=said) as caught:
        await talk.ask(requires_call=True)

    assert caught.value.kind is ErrorClass.RETRY
    assert (await talk.ask(requires_call=True)).message.text == "Hello."
