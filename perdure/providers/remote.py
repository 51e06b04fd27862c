"""One attempt at a model behind an HTTP API, whatever its wire format."""

import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace

import httpx2

from perdure.config.settings import Settings
from perdure.connections.errors import SignInNeeded, TokenUnavailable
from perdure.core.errors import PerdureError
from perdure.core.masking import Masker
from perdure.core.messages import Message, Reasoning, Text, TokenUsage
from perdure.network.failures import failure_reason, is_untrusted
from perdure.network.transport import GatewayError
from perdure.providers import key_pool
from perdure.providers.base import (
    ErrorClass,
    ModelReply,
    ModelRequest,
    ProviderError,
    ReplyDefect,
    StopReason,
    UnusableReply,
)
from perdure.providers.connections import ReplyTooLarge, client_for, trace_connection
from perdure.providers.failures import (
    ContentRefused,
    EarlyDisconnect,
    broken_reply,
    page_text,
    status_error,
)
from perdure.providers.history_checks import check_history
from perdure.providers.inline_reasoning import opens_in_reasoning
from perdure.providers.profiles import Endpoint, ProviderProfile, Subscription
from perdure.providers.reply_validation import make_reply
from perdure.providers.response_reader import read_reply
from perdure.providers.streaming import CallsWritten, ReplyStream
from perdure.providers.truncation import check_prompt_was_whole
from perdure.providers.wire import ReplyReader, SdkClient, Wire
from perdure.registry.built_in import built_in

CONNECT_SECONDS = 10

_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout)
_HUNG_UP = (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError)
_STALE_SECONDS = 2
_NO_TOOL_CHOICE = frozenset({"no_tool_choice"})

_quirks: defaultdict[tuple[str, str], frozenset[str]] = defaultdict(frozenset)
"""The workarounds that each server's refusals have called for, by URL and model."""
_opening_in_reasoning: set[tuple[str, str]] = set()
"""The URLs and models whose latest reply began with reasoning that had no opening tag."""


class RemoteProvider:
    def __init__(
        self, wire: Wire, profile: ProviderProfile, settings: Settings, timeout: float
    ) -> None:
        self._wire = wire
        self._profile = profile
        self._settings = settings
        self._timeout = httpx2.Timeout(timeout, connect=CONNECT_SECONDS)

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        check_history(request.messages)
        try:
            endpoints = self._profile.endpoints(self._settings)
        except PerdureError as error:
            raise ProviderError(ErrorClass.CREDENTIALS, str(error)) from error
        if problem := self._profile.problem(endpoints, self._settings):
            raise ProviderError(ErrorClass.CREDENTIALS, problem)
        refusals = []
        for endpoint in key_pool.in_order_of_use(endpoints):
            try:
                if plan := self._profile.subscription:
                    return await self._signed_attempt(plan, endpoint, request, on_text)
                return await self._attempt(endpoint, request, on_text)
            except httpx2.RequestError as error:
                raise self._explained(self._transport_error(error), endpoint) from error
            except ProviderError as error:
                if len(endpoints) == 1 or not key_pool.is_about_the_key(error):
                    raise self._explained(error, endpoint) from None
                key_pool.cool_down(endpoint, error)
                refusals.append(self._explained(error, endpoint))
        raise key_pool.soonest_to_retry(refusals)

    async def _signed_attempt(
        self,
        plan: Subscription,
        endpoint: Endpoint,
        request: ModelRequest,
        on_text: Callable[[str], None],
    ) -> ModelReply:
        """A 401 costs nothing, and is tried once more with a new token. Raises SignInNeeded too."""
        rejected = None
        while True:
            try:
                token = await plan.access_token(self._settings, rejected)
                return await self._attempt(replace(endpoint, key=token), request, on_text)
            except SignInNeeded:
                raise
            except PerdureError as error:
                is_passing = isinstance(error, TokenUnavailable)
                kind = ErrorClass.RETRY if is_passing else ErrorClass.CREDENTIALS
                raise ProviderError(kind, str(error)) from None
            except ProviderError as error:
                if error.status != 401 or error.maybe_billed or rejected:
                    raise
                rejected = token

    async def _attempt(
        self, endpoint: Endpoint, request: ModelRequest, on_text: Callable[[str], None]
    ) -> ModelReply:
        reader, target = self._wire.reader(), self._wire.target
        server_and_model = endpoint.url, target.name
        in_reasoning = _expects_reasoning(server_and_model, request)
        stream = ReplyStream(request, on_text, opens_in_reasoning=in_reasoning)
        try:
            async with aclosing(await self._send(endpoint, request)) as response:
                parts, stop, usage = await read_reply(response, reader, stream.add)
        except CallsWritten as written:
            parts = [Text(text=written.text)]
            reply = make_reply(target.name, request, parts, StopReason.DONE, stream.usage_so_far())
            _remember_opening(server_and_model, reply)
            return reply
        except ContentRefused as error:
            used = error.usage or (stream.usage_so_far() if error.maybe_billed else TokenUsage())
            nothing = Message(role="assistant", parts=(), model=target.name)
            return ModelReply(nothing, used, StopReason.REFUSED, error.message)
        except ProviderError as error:
            # Groq fails the request if the model answers without the call that was required.
            if request.requires_call and re.search(r"(?i)tool[ _]choice", error.message):
                _quirks[server_and_model] |= _NO_TOOL_CHOICE
            raise
        reply = make_reply(target.name, request, parts, stop, usage)
        _remember_opening(server_and_model, reply)
        if in_reasoning:
            reply = _with_unfinished_reasoning(reply)
        if recognised := built_in("truncating server").get(reader.fingerprint):
            _quirks[server_and_model] |= recognised.quirks
        if server := recognised or self._profile.truncating_server:
            await check_prompt_was_whole(server, endpoint, target.id, request, reply.usage)
        _check_finish_reason(reader, reply)
        if reply.stop is StopReason.LENGTH and stream.is_looping:
            raise UnusableReply(ReplyDefect.REPETITION, reply.usage)
        stream.finish(reply.message.text)
        return replace(reply, stop_details=reader.stop_details)

    async def _send(self, endpoint: Endpoint, request: ModelRequest) -> httpx2.Response:
        """Sends the request.

        A request that is refused for one parameter costs nothing, and goes again without it.
        """
        wire = self._wire
        client = await client_for(wire.client, endpoint)
        server = endpoint.url, wire.target.name
        quirks = self._profile.quirks | _quirks[server]
        if self._profile.is_local(endpoint):
            quirks |= {"local_model"}
        sent = wire.body(request, quirks), wire.headers(quirks)
        while True:
            response = await self._post(client, *sent)
            if response.is_success:
                _quirks[server] = quirks
                return response
            error = status_error(response.status_code, response.headers, response.text)
            if error.kind is not ErrorClass.FATAL or isinstance(error, ContentRefused):
                raise error
            named = {name for name, words in wire.quirks.items() if re.search(words, response.text)}
            # Servers refuse a required call in too many wordings to list, and it is only a hint.
            quirks |= (named - quirks) or _NO_TOOL_CHOICE
            refused, sent = sent, (wire.body(request, quirks), wire.headers(quirks))
            if sent == refused:
                raise error

    async def _post(
        self, client: SdkClient, body: bytes, headers: dict[str, str], *, may_resend: bool = True
    ) -> httpx2.Response:
        started = time.monotonic()
        try:
            with trace_connection() as connection:
                return await client.post(self._wire.path, body, headers, self._timeout)
        except _HUNG_UP as error:
            if time.monotonic() - started > _STALE_SECONDS:
                raise
            if not (connection.is_reused and may_resend):
                raise EarlyDisconnect(_detail(error)) from error
        # The server was already closing this kept connection, as llama.cpp does after each
        # stream. It never read the request, so there is no cost and no failure to record.
        return await self._post(client, body, headers, may_resend=False)

    def _transport_error(self, error: httpx2.RequestError) -> ProviderError:
        detail = _detail(error)
        if isinstance(error, ReplyTooLarge):
            return ProviderError(ErrorClass.FATAL, str(error), maybe_billed=True)
        if isinstance(error, httpx2.ProxyError) or is_untrusted(error):
            return ProviderError(ErrorClass.RETRY, f"Could not connect: {failure_reason(error)}.")
        if isinstance(error, GatewayError):
            return broken_reply(f"No answer: {detail}.")
        if isinstance(error, _NEVER_SENT):
            fix = f"Check that it is up, and that {self._profile.url_variable or '`url`'} is right."
            return ProviderError(ErrorClass.RETRY, f"Could not connect ({detail}). {fix}")
        if isinstance(error, httpx2.TimeoutException):
            return broken_reply(f"Timed out after {self._timeout.read:g}s of silence.")
        return broken_reply(f"The connection broke ({detail}).")

    def _explained(self, error: ProviderError, endpoint: Endpoint) -> ProviderError:
        variable = endpoint.key_variable or next(iter(self._profile.key_variables), None)
        message = f"{self._wire.target.name} at {endpoint.host}: {error.message}"
        if variable and endpoint.key:
            message = Masker([(variable, endpoint.key)]).text(message)
        if fix := self._fix(error, endpoint, variable):
            message = f"{message.rstrip('.')}. {fix}"
        error.message, error.args = message, (message,)
        return error

    def _fix(self, error: ProviderError, endpoint: Endpoint, key_variable: str | None) -> str:
        if error.kind is ErrorClass.OVERFLOW:
            return self._wire.overflow_fix()
        if error.kind is ErrorClass.MODEL_GONE:
            provider = self._wire.target.name.partition("/")[0]
            where = "the cloud's console" if endpoint.cloud else f"`perdure models list {provider}`"
            return (
                f"The provider has no such model. Choose one from {where}, and name it in the "
                "contract or with `perdure config set model`."
            )
        if error.kind is ErrorClass.QUOTA and self._profile.subscription:
            return self._profile.subscription.quota_fix
        if error.kind is not ErrorClass.CREDENTIALS:
            return ""
        if variable := self._profile.variable_named_in(error.message):
            return f"Set it with `perdure config set {variable}`."
        is_signed_in = self._profile.cloud and not endpoint.key
        return f"Check {key_variable}." if key_variable and not is_signed_in else ""


def _detail(error: httpx2.RequestError) -> str:
    return str(error).rstrip(".") or type(error).__name__


def _expects_reasoning(server_and_model: tuple[str, str], request: ModelRequest) -> bool:
    """Whether the reply is likely to begin with reasoning that has no opening tag."""
    if server_and_model in _opening_in_reasoning:
        return True
    last = next((each for each in reversed(request.messages) if each.role == "assistant"), None)
    return last is not None and last.model == server_and_model[1] and opens_in_reasoning(last)


def _remember_opening(server_and_model: tuple[str, str], reply: ModelReply) -> None:
    if opens_in_reasoning(reply.message):
        _opening_in_reasoning.add(server_and_model)
    elif reply.stop is StopReason.DONE and reply.message.text.strip():
        _opening_in_reasoning.discard(server_and_model)


def _with_unfinished_reasoning(reply: ModelReply) -> ModelReply:
    """Text that the output cap cut off before the expected closing tag is all reasoning."""
    message = reply.message
    is_only_text = message.text and all(isinstance(part, Text) for part in message.parts)
    if reply.stop is not StopReason.LENGTH or not is_only_text:
        return reply
    parts = (Reasoning(inline=message.text),)
    return replace(reply, message=Message(role="assistant", parts=parts, model=message.model))


def _check_finish_reason(reader: ReplyReader, reply: ModelReply) -> None:
    if not reader.unusual_reason:
        return
    detail = f"The finish reason was `{page_text(reader.unusual_reason)}`."
    if reader.has_malformed_call:
        raise UnusableReply(ReplyDefect.MALFORMED_CALL, reply.usage, detail)
    if not (reply.message.text.strip() or reply.message.calls):
        raise UnusableReply(ReplyDefect.EMPTY, reply.usage, detail)
