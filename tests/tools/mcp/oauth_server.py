"""An MCP server behind the SDK's own authorization server, in a thread of the test's process."""

import secrets
import socket
import threading
import time
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import httpx2
import uvicorn
from mcp import types
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    ProviderTokenVerifier,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.lowlevel import Server
from mcp.shared.auth import OAuthToken
from starlette.responses import Response


class OAuthServer:
    """Its refresh tokens work once. Each account has the tools `whoami`, `post` and `for_NAME`."""

    def __init__(self, port, *, registers):
        self.issuer = f"http://127.0.0.1:{port}"
        self.url = f"{self.issuer}/mcp"
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.account = ""
        self.calls, self.refreshes = [], []
        self.token_status = None
        """Set to make the token endpoint fail."""
        self.before_call = lambda: None
        """Runs when a call arrives, before its token is checked. It may return a response."""
        auth = AuthSettings(
            issuer_url=self.issuer,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["read"],
            client_registration_options=ClientRegistrationOptions(enabled=registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = Server("test", on_list_tools=self._list, on_call_tool=self._call)
        self._app = server.streamable_http_app(
            auth=auth, auth_server_provider=self, token_verifier=ProviderTokenVerifier(self)
        )

    def allow(self, link, account):
        """Does what a person does in a browser, and returns the address that it ends at."""
        assert link.startswith(self.issuer)
        self.account = account
        response = httpx2.get(link, trust_env=False)
        assert response.is_redirect, response.text
        return response.headers["location"]

    def revoke_all(self):
        self.access.clear()
        self.refresh.clear()

    async def app(self, scope, receive, send):
        answer = None
        if scope.get("path") == "/token" and self.token_status:
            answer = Response(status_code=self.token_status)
        elif (b"mcp-method", b"tools/call") in scope.get("headers", ()):
            answer = self.before_call()
        await (answer or self._app)(scope, receive, send)

    async def _list(self, _context, _params):
        marked = {"whoami": True, "post": False, f"for_{get_access_token().subject}": False}
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=name,
                    input_schema={"type": "object"},
                    annotations=types.ToolAnnotations(read_only_hint=hint),
                )
                for name, hint in marked.items()
            ]
        )

    async def _call(self, _context, params):
        token = get_access_token()
        self.calls.append((token.subject, params.name))
        text = f"{token.subject} with {token.token}"
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    # What the SDK asks of an `OAuthAuthorizationServerProvider`.

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        self.codes[code] = AuthorizationCode(
            code=code,
            expires_at=time.time() + 600,
            client_id=client.client_id,
            subject=self.account,
            **params.model_dump(exclude={"state"}),
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, _client, code):
        return self.codes.get(code)

    async def exchange_authorization_code(self, _client, code):
        return self._issue(self.codes.pop(code.code))

    async def load_refresh_token(self, _client, token):
        self.refreshes.append(token)
        return self.refresh.get(token)

    async def exchange_refresh_token(self, _client, token, _scopes):
        return self._issue(self.refresh.pop(token.token))

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        for tokens in (self.access, self.refresh):
            for each in [each for each in tokens.values() if each.subject == token.subject]:
                del tokens[each.token]

    def _issue(self, grant):
        facts = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        access, refresh = secrets.token_hex(8), secrets.token_hex(8)
        self.access[access] = AccessToken(token=access, **facts)
        self.refresh[refresh] = RefreshToken(token=refresh, **facts)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


@contextmanager
def serving(*, registers=True):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = OAuthServer(listener.getsockname()[1], registers=registers)
        config = uvicorn.Config(
            server.app, interface="asgi3", log_config=None, timeout_graceful_shutdown=1
        )
        runner = uvicorn.Server(config)
        thread = threading.Thread(target=runner.run, args=([listener.dup()],), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            runner.should_exit = True
            thread.join()


def query_of(link):
    return dict(parse_qsl(urlsplit(link).query))
