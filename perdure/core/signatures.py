"""How webhooks are signed: as Standard Webhooks describes, or as GitHub does."""

import base64
import hmac
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from perdure.core.clock import now

PREFIX = "whsec_"
TOLERANCE_SECONDS = 300


@dataclass(frozen=True)
class SignedDelivery:
    """What the headers of a request with a right signature say."""

    delivery: str
    event: str | None = None
    is_from_github: bool = False


def new_secret() -> str:
    return PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def key_in(secret: str) -> bytes | None:
    encoded = secret.strip().removeprefix(PREFIX).rstrip("=")
    with suppress(ValueError):
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    return None


def standard(key: bytes, message_id: str, timestamp: str, body: bytes) -> str:
    digest = hmac.digest(key, f"{message_id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def is_claimed(headers: Mapping[str, str]) -> bool:
    return "webhook-signature" in headers or "x-hub-signature-256" in headers


def verify(secret: str, headers: Mapping[str, str], body: bytes) -> SignedDelivery | None:
    """The headers' names are in lower case."""
    if "webhook-signature" in headers:
        return _verify_standard(secret, headers, body)
    expected = f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
    if not _same(expected, headers.get("x-hub-signature-256", "")):
        return None
    return SignedDelivery(headers.get("x-github-delivery", ""), headers.get("x-github-event"), True)


def _verify_standard(secret: str, headers: Mapping[str, str], body: bytes) -> SignedDelivery | None:
    message_id, timestamp = headers.get("webhook-id", ""), headers.get("webhook-timestamp", "")
    if not (timestamp.isascii() and timestamp.isdigit() and len(timestamp) < 20):
        return None
    if abs(now().timestamp() - int(timestamp)) > TOLERANCE_SECONDS:
        return None
    # Some senders use the text of the secret as the key, and do not decode it.
    keys = filter(None, (key_in(secret), secret.encode()))
    expected = [standard(key, message_id, timestamp, body) for key in keys]
    # While a sender changes its secret, it signs with both.
    given = headers["webhook-signature"].split()
    return SignedDelivery(message_id) if any(_same(a, b) for a in expected for b in given) else None


def _same(one: str, other: str) -> bool:
    return hmac.compare_digest(one.encode(), other.encode())
