"""How webhooks are signed: as Standard Webhooks describes, or as GitHub does."""

import base64
import hmac
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from standardwebhooks import Webhook, WebhookVerificationError

PREFIX = "whsec_"


@dataclass(frozen=True)
class SignedDelivery:
    """The details from the headers of a request with a valid signature."""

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
    return Webhook(key).sign(message_id, datetime.fromtimestamp(int(timestamp), UTC), body)


def is_claimed(headers: Mapping[str, str]) -> bool:
    return "webhook-signature" in headers or "x-hub-signature-256" in headers


def verify(secret: str, headers: Mapping[str, str], body: bytes) -> SignedDelivery | None:
    """Checks a request's signature, and returns None if it is wrong.

    Header names are lower case.
    """
    if "webhook-signature" in headers:
        return _verify_standard(secret, headers, body)
    expected = f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
    if not hmac.compare_digest(expected.encode(), headers.get("x-hub-signature-256", "").encode()):
        return None
    return SignedDelivery(headers.get("x-github-delivery", ""), headers.get("x-github-event"), True)


def _verify_standard(secret: str, headers: Mapping[str, str], body: bytes) -> SignedDelivery | None:
    # Some senders use the text of the secret as the key, and do not decode it.
    for key in filter(None, (key_in(secret), secret.encode())):
        with suppress(WebhookVerificationError):
            Webhook(key).verify(body, dict(headers), json_parse=False)
            return SignedDelivery(headers["webhook-id"])
    return None
