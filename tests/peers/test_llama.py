"""Both SDKs, through Perdure's providers, against a real model on llama.cpp."""

import pytest

from perdure.config.settings import Settings
from perdure.core.messages import Message, ToolCall, ToolSpec
from perdure.providers.base import ErrorClass, ModelRequest, ProviderError, StopReason
from perdure.providers.connections import close_connections
from perdure.providers.models import estimate_tokens, provider_for, resolve
from tests.peers.llama import CONTEXT_TOKENS, llama_server

pytestmark = [pytest.mark.peers, pytest.mark.xdist_group("llama")]

WEATHER = ToolSpec(
    name="weather",
    description="Tell the weather in a city.",
    parameters={"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama") / "server.log") as url:
        yield url


@pytest.fixture(params=["openai", "openai-responses", "anthropic"])
async def provider(request, url, tmp_path):
    settings = Settings(
        {
            "PERDURE_HOME": str(tmp_path),
            "OPENAI_BASE_URL": f"{url}/v1",
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "unchecked",
        }
    )
    yield provider_for(resolve(f"{request.param}/smol", settings), settings)
    await close_connections()


def question(city):
    return Message.user(f"What is the weather in {city}?")


def worked_example(city):
    """The model is too small to call a tool that it has not seen called."""
    call = ToolCall(id=city, name="weather", arguments={"city": city})
    return [
        question(city),
        Message(role="assistant", parts=(call,)),
        Message.result(call.id, "Sunny."),
    ]


async def test_the_model_makes_a_streamed_call_and_takes_its_result(provider):
    history = [*worked_example("Oslo"), *worked_example("Lima"), question("Paris")]
    request = ModelRequest("Answer with a tool call.", history, [WEATHER], 100)
    reply = await provider.complete(request, lambda text: None)

    [call] = reply.message.calls
    assert (call.name, call.arguments, call.problem) == ("weather", {"city": "Paris"}, None)
    assert (reply.stop, reply.usage.estimated) == (StopReason.DONE, False)
    assert 0.7 < estimate_tokens(request) / reply.usage.input_tokens < 1.5

    history += [reply.message, Message.result(call.id, "Rain.")]
    after = await provider.complete(ModelRequest(request.system, history, [WEATHER], 40), print)
    assert after.usage.input_tokens > reply.usage.input_tokens


async def test_text_comes_in_pieces_until_the_cap(provider):
    pieces = []
    request = ModelRequest("", [Message.user("Tell a long story about a fox.")], [], 16)
    reply = await provider.complete(request, pieces.append)
    assert len(pieces) > 1
    assert "".join(pieces) == reply.message.text
    assert (reply.stop, reply.usage.output_tokens) == (StopReason.LENGTH, 16)


async def test_a_prompt_beyond_the_window_is_an_overflow(provider):
    request = ModelRequest("", [Message.user("word " * CONTEXT_TOKENS * 2)], [], 16)
    with pytest.raises(ProviderError) as caught:
        await provider.complete(request, lambda text: None)
    assert (caught.value.kind, caught.value.maybe_billed) == (ErrorClass.OVERFLOW, False)
