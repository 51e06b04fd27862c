"""An OAuth 2 server and an API behind it, on loopback. oauthlib judges each request.

Perdure's client is Authlib, so the two share no code. Refresh tokens rotate, and using one that was
replaced ends the whole grant, as strict servers do.
"""

import base64
import json
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from oauthlib import oauth2

CLIENT, SECRET_CLIENT, SECRET = "public-app", "secret-app", "the-client-secret"
_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"


@dataclass
class Grant:
    refresh_token: str = ""
    replaced: str = ""
    """The one before, until a token that came with its successor is used."""
    is_revoked: bool = False


@dataclass
class Gate:
    """Holds the answer to a refresh, after the server has acted on it."""

    reached: threading.Event = field(default_factory=threading.Event)
    opened: threading.Event = field(default_factory=threading.Event)
    drops: bool = False


class OAuthServer:
    def __init__(self, lifetime=3600, *, forgives_lost_answers=False, has_device_flow=False):
        self.lifetime, self.forgives_lost_answers = lifetime, forgives_lost_answers
        self.has_device_flow, self.device_is_approved = has_device_flow, False
        self.sign_ins = self.refreshes = self.reuses = 0
        self.device_page = None
        self.token_failures = []
        """Statuses with which the token endpoint answers its next requests."""
        self.gate = None
        self.calls = []
        """Of the API: the method, the path and the status."""
        self.codes, self.access, self.refresh = {}, {}, {}
        self._lock = threading.Lock()
        validator = _Validator(self)
        self._oauth = oauth2.WebApplicationServer(
            validator, token_expires_in=lambda _: self.lifetime
        )
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        if self.gate:
            self.gate.opened.set()
        self._http.shutdown()
        self._http.server_close()

    @property
    def issued(self):
        return [*self.access, *self.refresh]

    def revoke_all(self):
        for grant in self.refresh.values():
            grant.is_revoked = True

    def end_access_tokens(self):
        self.access = {token: (grant, 0) for token, (grant, _) in self.access.items()}

    def answer(self, method, target, headers, body):
        """Returns the status, the headers and the body, or None to drop the connection."""
        path, form = urlsplit(target).path, dict(parse_qsl(body))
        # oauthlib refuses plain HTTP, and looks only at this string.
        request = f"https://server{target}", method, body, headers
        with self._lock:
            answer = self._route(path, form, request)
            gate = self.gate if form.get("grant_type") == "refresh_token" else None
        if gate and not gate.reached.is_set():
            gate.reached.set()
            gate.opened.wait()
            return None if gate.drops else answer
        return answer

    def _route(self, path, form, request):
        if path == "/.well-known/oauth-authorization-server":
            endpoints = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
            endpoints |= {"device_authorization": "device"} if self.has_device_flow else {}
            urls = {f"{name}_endpoint": f"{self.url}/{end}" for name, end in endpoints.items()}
            return _json(200, issuer=self.url, **urls)
        if path == "/authorize":
            scopes, _ = self._oauth.validate_authorization_request(*request)
            return _ordered(self._oauth.create_authorization_response(*request, scopes=scopes))
        if path == "/device":
            page = self.device_page or f"{self.url}/activate"
            return _json(200, device_code="d", user_code="WXYZ", verification_uri=page, interval=0)
        if path == "/token" and self.token_failures:
            return self.token_failures.pop(0), {}, "Something is wrong."
        if path == "/token" and form.get("grant_type") == _DEVICE_GRANT:
            return self._device_token()
        if path == "/token":
            return _ordered(self._oauth.create_token_response(*request))
        if path == "/revoke":
            return _ordered(self._oauth.create_revocation_response(*request))
        is_valid, seen = self._oauth.verify_request(*request)
        self.calls.append((request[1], path, status := 200 if is_valid else 401))
        return _json(status, id=len(self.calls), you_sent=seen.access_token)

    def _device_token(self):
        if not self.device_is_approved:
            self.device_is_approved = True
            return _json(400, error="authorization_pending")
        token = {name: secrets.token_hex() for name in ("access_token", "refresh_token")}
        self.keep(token, None)
        return _json(200, **token, expires_in=self.lifetime)

    def keep(self, token, used):
        grant = self.refresh[used] if used else Grant()
        self.sign_ins, self.refreshes = self.sign_ins + (not used), self.refreshes + bool(used)
        grant.replaced, grant.refresh_token = used or "", token["refresh_token"]
        self.refresh[token["refresh_token"]] = grant
        self.access[token["access_token"]] = grant, time.time() + self.lifetime


def agree(link):
    """Opens a link as a person who agrees, and returns the address that the browser is sent to."""
    return visit(link)[1]


def visit(url):
    """The status, the redirect and the text of a page on loopback."""
    parts = urlsplit(url)
    assert parts.hostname == "127.0.0.1"
    connection = HTTPConnection(parts.hostname, parts.port, timeout=60)
    try:
        connection.request("GET", f"{parts.path}?{parts.query}")
        response = connection.getresponse()
        return response.status, response.getheader("Location"), response.read().decode()
    finally:
        connection.close()


def _json(status, **fields):
    return status, {"Content-Type": "application/json"}, json.dumps(fields)


def _ordered(answer):
    headers, body, status = answer
    return status, headers, body or ""


class _Validator(oauth2.RequestValidator):
    def __init__(self, server):
        self.server = server

    def client_authentication_required(self, request, *_):
        return request.client_id != CLIENT

    def authenticate_client(self, request, *_):
        given = request.client_id, request.client_secret
        if header := request.headers.get("Authorization"):
            given = tuple(base64.b64decode(header.split()[1]).decode().split(":"))
        request.client = SimpleNamespace(client_id=given[0])
        return given == (SECRET_CLIENT, SECRET)

    def authenticate_client_id(self, client_id, request, *_):
        request.client = SimpleNamespace(client_id=client_id)
        return client_id == CLIENT

    def validate_client_id(self, client_id, request, *_):
        return client_id in (CLIENT, SECRET_CLIENT)

    def validate_redirect_uri(self, client_id, redirect_uri, request, *_):
        return urlsplit(redirect_uri).hostname == "127.0.0.1"

    def save_authorization_code(self, client_id, code, request, *_):
        self.server.codes[code["code"]] = request

    def validate_code(self, client_id, code, client, request, *_):
        request.scopes = ["read"]
        return code in self.server.codes

    def confirm_redirect_uri(self, client_id, code, redirect_uri, *_):
        return self.server.codes[code].redirect_uri == redirect_uri

    def get_code_challenge(self, code, request):
        return self.server.codes[code].code_challenge

    def get_code_challenge_method(self, code, request):
        return self.server.codes[code].code_challenge_method

    def invalidate_authorization_code(self, client_id, code, *_):
        del self.server.codes[code]

    def save_bearer_token(self, token, request, *_):
        self.server.keep(token, request.refresh_token)

    def validate_refresh_token(self, refresh_token, client, request, *_):
        if (grant := self.server.refresh.get(refresh_token)) is None:
            return False
        forgiven = grant.replaced if self.server.forgives_lost_answers else None
        self.server.reuses += refresh_token != grant.refresh_token
        grant.is_revoked |= refresh_token not in (grant.refresh_token, forgiven)
        return not grant.is_revoked

    def validate_bearer_token(self, token, scopes, request):
        request.access_token = token
        grant, ends = self.server.access.get(token, (None, 0))
        if grant and token == next(
            t for t, (g, _) in reversed(self.server.access.items()) if g is grant
        ):
            grant.replaced = ""
        return time.time() < ends and not grant.is_revoked

    def revoke_token(self, token, token_type_hint, request, *_):
        self.server.refresh[token].is_revoked = True

    def get_default_scopes(self, *_):
        return ["read"]

    get_original_scopes = get_default_scopes

    def is_pkce_required(self, *_):
        return True

    validate_scopes = validate_response_type = validate_grant_type = is_pkce_required


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        is_form = "urlencoded" in self.headers.get("Content-Type", "")
        owner = self.server.owner
        if answer := owner.answer(self.command, self.path, dict(self.headers), body * is_form):
            status, headers, text = answer
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(text.encode())}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())

    do_POST = do_DELETE = do_GET

    def handle(self):
        with suppress(ConnectionError):  # A worker that is killed hangs up.
            super().handle()

    def log_message(self, *_):
        pass
