"""OpenAI's sign-in and Responses API for a ChatGPT plan, written from its docs."""

import base64
import hashlib
import json
import secrets
import time
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.socket_server import Accepting

RESOURCE = "https://api.openai.com/v1"
LIMIT = {"code": "subscription_sharing_usage_limit_exceeded", "message": "Usage limit reached."}
_UNSUPPORTED = {"max_output_tokens", "temperature", "top_p", "metadata", "user", "truncation"}
_UNSUPPORTED |= {"previous_response_id", "background", "conversation", "max_tool_calls", "prompt"}


@cache
def rsa_key(_name):
    return rsa.generate_private_key(65537, 2048)


class OpenAI:
    def __init__(self, url):
        self.url = url
        self.clients, self.codes, self.access, self.refresh = {}, {}, set(), {}
        self.refreshes, self.requests = 0, []
        self.replies = []
        """Each is a text, a function call's item, or how the limit is met: 429 or `stream`."""
        self.seconds = 3600
        self.token_status = None
        self.drops = 0
        """How many of the next requests for tokens get no answer."""
        self.claims, self.signer = {}, "published"

    def allow(self, link, subject="ann", *, with_plan=True):
        """Does what a person does in a browser, and returns the address that it ends at."""
        assert link.startswith(f"{self.url}/api/accounts/authorize?")
        asked = dict(parse_qsl(urlsplit(link).query))
        back = urlsplit(asked["redirect_uri"])
        assert (back.hostname, back.path) == ("127.0.0.1", "/auth/callback")
        assert asked["resource"] == RESOURCE and asked["ext_agent_host_id"].startswith("urn:uuid:")
        answer = {"code": secrets.token_hex(8), "state": asked["state"]}
        if asked["client_id"] == "dynamic_agent_client":
            assert asked["agent_name_hint"] == "Perdure"
            asked["client_id"] = answer["client_id"] = f"oaiapp_{len(self.clients)}"
            self.clients[asked["client_id"]] = asked["ext_agent_host_id"]
        else:
            assert "agent_name_hint" not in asked
            assert self.clients[asked["client_id"]] == asked["ext_agent_host_id"]
        scope = asked["scope"] if with_plan else "openid profile email offline_access"
        self.codes[answer["code"]] = asked | {"sub": subject, "scope": scope}
        return f"{asked['redirect_uri']}?{urlencode(answer)}"

    def revoke_all(self):
        self.access.clear()
        self.refresh.clear()

    def answer(self, path, token, body):
        """The status, and a JSON document or a list of events."""
        form = dict(parse_qsl(body))
        match path:
            case "/.well-known/jwks.json":
                key = jwt.algorithms.RSAAlgorithm.to_jwk(rsa_key("published").public_key(), True)
                return 200, {"keys": [key | {"kid": "k"}]}
            case "/api/accounts/oauth/token":
                return (self.token_status, {}) if self.token_status else self._token(form)
            case "/api/accounts/oauth/revoke":
                assert self.refresh.pop(form["token"])["client_id"] == form["client_id"]
                return 200, {}
            case _ if token not in self.access:
                return 401, {"error": {"code": "subscription_sharing_invalid_user"}}
            case "/v1/models":
                listed = {"gpt-5": "list", "internal": "hide"}
                return 200, {"models": [{"slug": k, "visibility": v} for k, v in listed.items()]}
            case "/v1/responses":
                return self._respond(json.loads(body))

    def _token(self, form):
        if form["grant_type"] == "refresh_token":
            self.refreshes += 1
            if (grant := self.refresh.pop(form["refresh_token"], None)) is None:
                return 401, {"error": {"code": "refresh_token_reused"}}
        else:
            grant = self.codes.pop(form["code"])
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            assert base64.urlsafe_b64encode(digest).decode()[:-1] == grant["code_challenge"]
            assert form["redirect_uri"] == grant["redirect_uri"]
        assert (form["client_id"], form["resource"]) == (grant["client_id"], RESOURCE)
        assert not {"client_secret", "scope"} & form.keys()
        access, refresh = secrets.token_hex(8), secrets.token_hex(8)
        self.access.add(access)
        self.refresh[refresh] = grant
        claims = {"iss": self.url, "aud": grant["client_id"], "exp": time.time() + 3600}
        claims |= {"sub": grant["sub"], "nonce": grant["nonce"], **self.claims}
        return 200, {
            "access_token": access,
            "refresh_token": refresh,
            "id_token": jwt.encode(claims, rsa_key(self.signer), "RS256", {"kid": "k"}),
            "expires_in": self.seconds,
            "scope": grant["scope"],
        }

    def _respond(self, body):
        self.requests.append(body)
        is_grouped = all(tool["type"] == "namespace" for tool in body.get("tools", ()))
        if body["store"] or not (body["stream"] and is_grouped) or _UNSUPPORTED & body.keys():
            return 400, {"error": {"code": "subscription_sharing_unsupported_capability"}}
        match item := self.replies.pop(0) if self.replies else "Done.":
            case 429:
                return 429, {"error": LIMIT}
            case "stream":
                return 200, [{"type": "response.failed", "response": {"error": LIMIT}}]
            case str():
                item = {"type": "message", "content": [{"type": "output_text", "text": item}]}
        usage = {"input_tokens": 1000, "output_tokens": 100}
        return 200, [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"output": [], "usage": usage}},
        ]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        if self.path.endswith("/token") and self.server.openai.drops:
            self.server.openai.drops -= 1
            return
        status, answer = self.server.openai.answer(self.path, token, body)
        self.send_response(status)
        if isinstance(answer, list):
            text = "".join(f"data: {json.dumps(event)}\n\n" for event in answer)
        else:
            self.send_header("content-type", "application/json")
            text = json.dumps(answer)
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as listener:
        listener.openai = OpenAI(f"http://127.0.0.1:{listener.server_port}")
        accepting = Accepting(listener)
        try:
            yield listener.openai
        finally:
            accepting.stop()
