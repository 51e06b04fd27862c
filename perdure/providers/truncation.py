"""Detects that a local server shortened a prompt without an error."""

from dataclasses import replace

import httpx2

from perdure.core.messages import Message, Reasoning, TokenUsage
from perdure.providers.base import ErrorClass, ModelRequest, ProviderError
from perdure.providers.connections import plain_client
from perdure.providers.profiles import Endpoint, TruncatingServer
from perdure.providers.tokens import estimate_tokens

_SECONDS = 5


async def check_prompt_was_whole(
    server: TruncatingServer,
    endpoint: Endpoint,
    model_id: str,
    request: ModelRequest,
    usage: TokenUsage,
) -> None:
    """Raises an overflow if fewer tokens were read than sent, and those sent pass the window."""
    # Chat templates leave out earlier reasoning, which is no loss.
    sent = estimate_tokens(replace(request, messages=[*map(_without_reasoning, request.messages)]))
    if usage.input_tokens >= sent and not usage.estimated:
        return
    window = await _loaded_window(server, endpoint, model_id)
    if window and sent > window:
        message = (
            f"The prompt has about {sent:,} tokens, and the server cut it to fit a window of "
            f"{window:,}. {server.fix}"
        )
        raise ProviderError(ErrorClass.OVERFLOW, message, maybe_billed=True, usage=usage)


async def _loaded_window(server: TruncatingServer, endpoint: Endpoint, model_id: str) -> int | None:
    url, http = endpoint.server_url + server.path, await plain_client()
    try:
        response = await http.get(url, headers=endpoint.signed_headers, timeout=_SECONDS)
        return server.windows(response.json()).get(model_id)
    except (httpx2.RequestError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _without_reasoning(message: Message) -> Message:
    parts = tuple(part for part in message.parts if not isinstance(part, Reasoning))
    return message if parts == message.parts else message.model_copy(update={"parts": parts})
