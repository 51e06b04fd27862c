"""The Anthropic SDK."""

from collections.abc import AsyncIterator, Mapping
from typing import TYPE_CHECKING, Any

import anthropic
import httpx2

from perdure.providers.profiles import Endpoint

if TYPE_CHECKING:
    from anthropic._base_client import AsyncAPIClient


class AnthropicClient:
    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        self._headers: dict[str, str | anthropic.Omit] = {}
        if not (endpoint.bearer or endpoint.cloud):
            self._headers = {"Authorization": anthropic.omit}
        self._headers |= endpoint.all_headers
        self._sdk = self._connect(
            endpoint, base_url=endpoint.url, max_retries=0, open_telemetry=False, http_client=http
        )

    def _connect(self, endpoint: Endpoint, **common: Any) -> "AsyncAPIClient":
        # Given no key, the SDK would look for this process's own, and send it to any server.
        return anthropic.AsyncAnthropic(api_key=endpoint.bearer or "none", **common)

    async def post(
        self, path: str, body: bytes, headers: Mapping[str, str], timeout: httpx2.Timeout
    ) -> httpx2.Response:
        try:
            response = await self._sdk.post(
                path,
                content=body,
                cast_to=httpx2.Response,
                stream=True,
                options={"headers": {**self._headers, **headers}, "timeout": timeout},
            )
        except anthropic.APIStatusError as error:
            return error.response
        except anthropic.APIConnectionError as error:
            raise _cause(error) from None
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Body(response.stream)
        return response


class _Body(httpx2.AsyncByteStream):
    """The SDK also wraps errors that come while the body is read. This unwraps them."""

    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                yield chunk
        except anthropic.APIConnectionError as error:
            raise _cause(error) from None

    async def aclose(self) -> None:
        await self._stream.aclose()


def _cause(error: anthropic.APIConnectionError) -> httpx2.RequestError:
    cause = error.__cause__
    return cause if isinstance(cause, httpx2.RequestError) else httpx2.NetworkError(error.message)
