"""What the adapters of hosted services share: one request, and what its failure means."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat.base import BadCredentials
from perdure.network import http

TIMEOUT = 30
FILE_TIMEOUT = 120
LARGEST_ANSWER = 16 * 2**20


async def request(
    service: str,
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    content: bytes | None = None,
    timeout: float,
    limit: int = LARGEST_ANSWER,
) -> http.Response:
    """Sends once, and follows no redirect. An error names `service`, as a URL can hold a token."""
    try:
        response = await http.send(
            method,
            url,
            headers=headers or {},
            content=content,
            timeout=timeout,
            limit=limit,
            follow_redirects=False,
        )
    except http.NotSent as error:
        raise Undelivered(str(error).replace(http.describe(url), service), error.passing) from None
    except http.NoAnswer as error:
        raise MaybeDelivered(str(error).replace(http.describe(url), service)) from None
    if response.status >= 500:
        raise broke(service, response.status)
    return response


def broke(service: str, status: int) -> MaybeDelivered:
    """The error for a 5xx.

    Even a proxy's 502 or 503 can come after the service took the request.
    """
    return MaybeDelivered(f"{service} answered with status {status}.")


async def fetch(
    service: str, url: str, limit: int, headers: Mapping[str, str] | None = None
) -> bytes:
    with reading():
        response = await request(
            service, "GET", url, headers=headers, timeout=FILE_TIMEOUT, limit=limit
        )
    if not response.ok:
        cause = f"{service} did not give the file (status {response.status})."
        raise Undelivered(cause, passing=response.status == 429)
    require_within(len(response.body) + response.truncated, limit)
    return response.body


def require_own(service: str, url: str, base_url: str, domains: tuple[str, ...] = ()) -> None:
    """The address of a file must be the API's own, or under its domain or one of `domains`."""
    with suppress(ValueError):
        given, api = urlsplit(url), urlsplit(base_url)
        below = tuple(f".{domain}" for domain in (api.netloc, *domains))
        is_plain_host = re.fullmatch(r"[a-z0-9.-]+", given.netloc)
        if given[:2] == api[:2] or (
            given.scheme == "https" and is_plain_host and given.netloc.endswith(below)
        ):
            return
    raise Undelivered(f"The file is kept outside {service}.")


def require_within(size: int | None, limit: int) -> None:
    if size is not None and size > limit:
        raise Undelivered(f"The file has more than {limit:,} bytes.")


@contextmanager
def reading() -> Iterator[None]:
    """Treats a lost answer as a retryable failure, around requests that post nothing."""
    try:
        yield
    except MaybeDelivered as error:
        raise Undelivered(str(error), passing=True) from None


def form(fields: Mapping[str, str], files: Mapping[str, Any]) -> tuple[dict[str, str], bytes]:
    """The headers and body of a form. A file is its name, its bytes and its media type."""
    import httpx2

    encoded = httpx2.Request("POST", "/", data=fields, files=files)
    kind = encoded.headers.get("Content-Type", "application/x-www-form-urlencoded")
    return {"Content-Type": kind}, encoded.read()


def json_object(body: bytes) -> dict[str, Any]:
    """The body as a JSON object, or an empty one if it is not, as with a proxy's error page."""
    with suppress(ValueError):
        if isinstance(found := json.loads(body), dict):
            return found
    return {}


def seconds(stated: object) -> float:
    """The wait that a rate limit asks for, or a guess if it states none."""
    with suppress(ValueError):
        if 0 <= (wait := float(str(stated))) < float("inf"):
            return wait
    return 5


def refused(service: str, variable: str, why: str = "") -> BadCredentials:
    return BadCredentials(
        f"{service} refused {variable}{why and f' ({why})'}. "
        f"Run `perdure channels add {service.lower()}` with a new token."
    )
