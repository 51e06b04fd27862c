"""What the Anthropic SDK's clients for clouds share: a sign-in that can fail in many ways."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import httpx2

from perdure.config import outbound
from perdure.integrations.anthropic.client import AnthropicClient
from perdure.providers.base import ErrorClass, ProviderError
from perdure.providers.failures import page_text
from perdure.providers.profiles import Endpoint


class CloudClient(AnthropicClient):
    def __init__(self, endpoint: Endpoint, http: httpx2.AsyncClient) -> None:
        with _signing_in():
            super().__init__(endpoint, http)

    async def post(
        self, path: str, body: bytes, headers: Mapping[str, str], timeout: httpx2.Timeout
    ) -> httpx2.Response:
        with _signing_in():
            return await super().post(path, body, headers, timeout)


@contextmanager
def _signing_in() -> Iterator[None]:
    """Turns any sign-in failure into a ProviderError. The libraries' errors share no base class."""
    try:
        with outbound.exported_for_libraries():
            yield
    except httpx2.RequestError:
        raise
    except Exception as error:
        why = page_text(str(error)) or type(error).__name__
        raise ProviderError(ErrorClass.CREDENTIALS, f"Could not sign in: {why}") from None
