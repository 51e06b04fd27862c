"""Requests to an OAuth 2 server. Authlib encodes them, and `network/http.py` sends them."""

import json
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from authlib.oauth2.auth import ClientAuth
from authlib.oauth2.rfc8414 import get_well_known_url

from perdure.connections.errors import TokenUnavailable
from perdure.connections.kinds import OAuthSettings
from perdure.connections.redirects import is_loopback
from perdure.core.errors import UsageError
from perdure.core.labels import one_line
from perdure.core.masking import Masker
from perdure.network import http

_TIMEOUT = 30
_LARGEST_ANSWER = 200_000
_PASSING = ("temporarily_unavailable", "server_error")
_DISCOVERED = {
    "authorization_url": "authorization_endpoint",
    "token_url": "token_endpoint",
    "device_url": "device_authorization_endpoint",
    "revocation_url": "revocation_endpoint",
}


class Refused(Exception):
    """The server answered with an OAuth error, such as `invalid_grant`."""

    def __init__(self, code: str, description: object = None) -> None:
        self.code = code
        said = f"{code}: {description}" if description else code
        super().__init__(one_line(Masker().text(said), 200).rstrip("."))


class AnswerLost(TokenUnavailable):
    """The server may have acted on the request."""


async def discover(oauth: OAuthSettings) -> OAuthSettings:
    """Fills in the endpoints from the issuer's metadata, and checks all of them."""
    if oauth.issuer and not (oauth.token_url and oauth.authorization_url):
        found = await _metadata(oauth.issuer)
        filled: dict[str, Any] = {
            field: getattr(oauth, field) or str(found.get(key) or "")
            for field, key in _DISCOVERED.items()
        }
        methods = found.get("token_endpoint_auth_methods_supported")
        takes_form = isinstance(methods, list) and "client_secret_post" in methods
        oauth = replace(oauth, **filled, basic_auth=oauth.basic_auth or not takes_form)
    for url in filter(None, (getattr(oauth, field) for field in _DISCOVERED)):
        require_secure(url)
    return oauth


def require_secure(url: str) -> None:
    if not (is_loopback(url) or (url.lower().startswith("https://") and _host(url))):
        cause = f"`{one_line(url, 200)}` is not a safe address for a sign-in."
        raise UsageError(cause, "It needs `https://`, unless it is on this machine.")


async def post(oauth: OAuthSettings, url: str, form: str) -> dict[str, Any]:
    """Sends a form as the client. Raises Refused or TokenUnavailable."""
    method = "client_secret_basic" if oauth.basic_auth else "client_secret_post"
    client = ClientAuth(
        oauth.client_id, oauth.client_secret, method if oauth.client_secret else "none"
    )
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    _, signed, body = client.prepare("POST", url, headers, form)
    status, answer = await _send("POST", url, dict(signed), body.encode())
    error = answer.get("error")  # GitHub sends one with status 200.
    code = str(error.get("code") if isinstance(error, dict) else error)
    if error and status in (200, 400, 401, 403, 428) and code not in _PASSING:
        raise Refused(code, answer.get("error_description"))
    if error or not 200 <= status < 300:
        raise TokenUnavailable(f"{http.describe(url)} answered {status}.", "Try again later.")
    return answer


async def refresh(oauth: OAuthSettings, url: str, form: str) -> dict[str, Any]:
    """`post` for a refresh token. Refused then means that the grant has ended."""
    try:
        try:
            return await post(oauth, url, form)
        except AnswerLost:  # Many servers take a replaced token for a short while.
            return await post(oauth, url, form)
    except Refused as error:
        if error.code == "slow_down":
            raise TokenUnavailable("The sign-in server asks for fewer requests.") from None
        raise


async def _metadata(issuer: str) -> dict[str, Any]:
    require_secure(issuer := issuer.rstrip("/"))
    places = get_well_known_url(issuer, external=True), f"{issuer}/.well-known/openid-configuration"
    for url in places:
        status, found = await _send("GET", url, {}, None)
        if status == 200 and found.get("token_endpoint"):
            if (stated := str(found.get("issuer")).rstrip("/")) != issuer:
                cause = f"The server at {issuer} calls itself `{one_line(stated, 200)}`."
                raise UsageError(cause, "If you trust it, give that as `--issuer`.")
            return found
        if status >= 500:
            raise TokenUnavailable(f"{http.describe(url)} answered {status}.", "Try again later.")
    fix = "Check the address, or give `--authorization-url` and `--token-url`."
    raise UsageError(f"{issuer} publishes no OAuth metadata.", fix)


async def _send(
    method: str, url: str, headers: dict[str, str], content: bytes | None
) -> tuple[int, dict[str, Any]]:
    try:
        response = await http.send(
            method,
            url,
            headers={**headers, "Accept": "application/json"},
            content=content,
            timeout=_TIMEOUT,
            limit=_LARGEST_ANSWER,
            follow_redirects=False,
        )
    except http.NotSent as error:
        raise TokenUnavailable(str(error)) from None
    except http.NoAnswer as error:
        raise AnswerLost(str(error)) from None
    try:
        answer = json.loads(response.body)
    except (ValueError, RecursionError):
        answer = None
    return response.status, answer if isinstance(answer, dict) else {}


def _host(url: str) -> str:
    try:
        parts = urlsplit(url)
        return (parts.port != 0 and parts.hostname) or ""
    except ValueError:
        return ""
