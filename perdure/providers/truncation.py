"""Detects that a local server shortened a prompt, as LM Studio and Ollama do without an error."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import httpx2

from perdure.core.messages import Message, Reasoning, TokenUsage
from perdure.providers.base import ErrorClass, ModelRequest, ProviderError
from perdure.providers.connections import plain_client
from perdure.providers.profiles import Endpoint
from perdure.providers.tokens import estimate_tokens

_SECONDS = 5


@dataclass(frozen=True)
class _Server:
    path: str
    """Where it lists its loaded models."""
    windows: Callable[[Any], dict[str, int]]
    """From that list, by each name of a model."""
    fix: str


def _lmstudio_windows(listed: Any) -> dict[str, int]:
    return {
        name: int(instance["config"]["context_length"])
        for model in listed["models"]
        for instance in model["loaded_instances"]
        for name in (model["key"], instance["id"])
    }


def _ollama_windows(listed: Any) -> dict[str, int]:
    return {
        name: int(model["context_length"])
        for model in listed["models"]
        for name in (model["name"], model["name"].removesuffix(":latest"))
    }


_SERVERS = {
    "lmstudio": _Server(
        "/api/v1/models", _lmstudio_windows, "Load the model with a larger context length."
    ),
    "ollama": _Server(
        "/api/ps", _ollama_windows, "Use the provider `ollama`, which sets a larger window."
    ),
}


async def check_prompt_was_whole(
    server_name: str, endpoint: Endpoint, model_id: str, request: ModelRequest, usage: TokenUsage
) -> None:
    """Raises an overflow if fewer tokens were read than sent, and those sent pass the window."""
    # Chat templates leave out earlier reasoning, which is no loss.
    sent = estimate_tokens(replace(request, messages=[*map(_without_reasoning, request.messages)]))
    if usage.input_tokens >= sent and not usage.estimated:
        return
    server = _SERVERS[server_name]
    window = await _loaded_window(server, endpoint, model_id)
    if window and sent > window:
        message = (
            f"The prompt has about {sent:,} tokens, and the server cut it to fit a window of "
            f"{window:,}. {server.fix}"
        )
        raise ProviderError(ErrorClass.OVERFLOW, message, maybe_billed=True, usage=usage)


async def _loaded_window(server: _Server, endpoint: Endpoint, model_id: str) -> int | None:
    url, http = endpoint.server_url + server.path, await plain_client()
    try:
        response = await http.get(url, headers=endpoint.signed_headers, timeout=_SECONDS)
        return server.windows(response.json()).get(model_id)
    except (httpx2.RequestError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _without_reasoning(message: Message) -> Message:
    parts = tuple(part for part in message.parts if not isinstance(part, Reasoning))
    return message if parts == message.parts else message.model_copy(update={"parts": parts})
