"""How to reach a server now: its settings with the secrets filled in. It is never stored."""

import os
import re
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote

from perdure.config import outbound
from perdure.config.sections.mcp import CONNECTION, SECRET, McpServer
from perdure.config.settings import Settings
from perdure.connections.errors import TokenUnavailable, TokenWithheld
from perdure.core.ids import PrincipalId, derived_id
from perdure.core.masking import Masker
from perdure.tools.base import ToolError, ToolUnavailable

if TYPE_CHECKING:
    from perdure.connections.connection import Connection
    from perdure.store.database import Store

T = TypeVar("T")

_PASSED_ON = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TMPDIR|LANG|LANGUAGE|LC_\w+|TZ|XDG_\w+_(HOME|DIR)"
    r"|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)
_ROUTE = re.compile(r"npm_config_registry|(pip|uv)_index_url|uv_default_index", re.IGNORECASE)
"""Variables that `npx` and `uvx` need to fetch a server. One that holds a password is left out."""


@dataclass(frozen=True)
class ServerLaunch:
    name: str
    settings: Settings
    server: McpServer
    masker: Masker
    argv: list[str] = field(default_factory=list, repr=False)
    env: dict[str, str] = field(default_factory=dict, repr=False)
    cwd: Path | None = None
    url: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    principal: PrincipalId | None = None
    """Set if what the server answers may depend on who asks."""
    connection: "Connection | None" = field(default=None, repr=False)
    """Whose tokens the requests carry, once that person has signed in."""
    signed_in_at: datetime | None = None
    tokens: "list[tuple[Connection, str]]" = field(default_factory=list, repr=False)
    """What was put in the place of each `{connection.NAME}`."""
    refill: "Callable[[], ServerLaunch] | None" = field(default=None, repr=False)

    @property
    def digest(self) -> str:
        """A new sign-in changes it, since that may be to another account."""
        parts = self.argv, self.env, self.cwd, self.url, self.headers, self.signed_in_at
        return derived_id(ascii(parts))

    def for_principal(self, principal: PrincipalId, store: "Store") -> "ServerLaunch":
        """Adds the principal's sign-in, if the server may want one.

        This does blocking I/O. Raises ToolError.
        """
        from perdure.connections.connection import Connection
        from perdure.store import connections

        if self.server.uses_connections:
            return self._with_tokens(principal, store)
        if not self.server.may_sign_in:
            return self
        row = store.read_now(connections.get, principal, self.name)
        connection = Connection(self.settings, store, principal, self.name)
        try:
            if row:
                connection.require_key(row)
        except TokenWithheld as error:
            raise ToolError(str(error)) from None
        signed_in_at = row.signed_in_at if row else None
        return replace(self, principal=principal, connection=connection, signed_in_at=signed_in_at)

    def with_current_tokens(self) -> "ServerLaunch":
        """This does blocking I/O. Raises ToolError or SignInNeeded."""
        return self.refill() if self.refill else self

    async def renew_tokens(self) -> bool:
        """After a 401. Returns whether there is a new token. Raises ToolError or SignInNeeded."""
        from perdure.connections.placeholders import token_of

        seconds = self.server.timeout.total_seconds() / 4
        try:
            now = [await token_of(each, None, seconds, old) for each, old in self.tokens]
        except TokenUnavailable as error:
            raise ToolUnavailable(str(error)) from None
        except TokenWithheld as error:
            raise ToolError(str(error)) from None
        return now != [old for _, old in self.tokens]

    def _with_tokens(self, principal: PrincipalId, store: "Store") -> "ServerLaunch":
        """Fills in each `{connection.NAME}`. A new token gives a new digest, and so a new start."""
        from perdure.connections.connection import Connection
        from perdure.connections.placeholders import token_now

        tokens: list[tuple[Connection, str]] = []

        def filled(text: str, escape: Callable[[str], str] = str) -> str:
            def token(found: re.Match[str]) -> str:
                connection = Connection(self.settings, store, principal, found[1])
                seconds = self.server.timeout.total_seconds() / 4
                tokens.append((connection, token_now(connection, self.url, seconds)))
                return escape(tokens[-1][1])

            return CONNECTION.sub(token, text)

        try:
            return replace(
                self,
                principal=principal,
                argv=[filled(word) for word in self.argv],
                env={name: filled(value) for name, value in self.env.items()},
                url=self.url and filled(self.url, partial(quote, safe="")),
                headers={name: filled(value) for name, value in self.headers.items()},
                tokens=tokens,
                refill=partial(self._with_tokens, principal, store),
            )
        except TokenUnavailable as error:
            raise ToolUnavailable(str(error)) from None
        except TokenWithheld as error:
            raise ToolError(str(error)) from None


class Unauthorized(ToolError):
    """The server answered 401 to what this launch sent, and did nothing."""

    def __init__(self, message: str, launch: ServerLaunch) -> None:
        super().__init__(message)
        self.launch = launch


async def renewing_tokens(attempt: Callable[[], Awaitable[T]]) -> T:
    """Tries once more after a 401, if a `{connection.NAME}` of the server's has a new token."""
    try:
        return await attempt()
    except Unauthorized as error:
        if not await error.launch.renew_tokens():
            raise
    return await attempt()


def launch_of(
    name: str, server: McpServer, settings: Settings, search_path: str | None
) -> ServerLaunch:
    """Fills in a server's settings and finds its program.

    This does brief blocking I/O. Raises ToolError.
    """

    def secret(found: re.Match[str]) -> str:
        if value := settings.get(found[1]):
            return value
        if found[2] is not None:
            return found[2]
        raise ToolError(
            f"The MCP server `{name}` needs the secret {found[1]}. "
            f"Store it with `perdure config set {found[1]}`."
        )

    def filled(texts: dict[str, str]) -> dict[str, str]:
        return {key: SECRET.sub(secret, text) for key, text in texts.items()}

    masker = settings.masker(server.secret_names)
    if server.url:
        url = SECRET.sub(secret, server.url)
        # An optional key that is not set leaves nothing to send.
        headers = {
            k: v for k, v in filled(server.headers).items() if v.strip() not in ("", "Bearer")
        }
        return ServerLaunch(name, settings, server, masker, url=url, headers=headers)

    path = search_path or settings.environ.get("PATH", os.defpath)
    env = _inherited(settings) | {"PATH": path} | filled(server.env)
    # The default is not the workspace, where `npx` or `python -m` would load a model's code.
    cwd = Path(_expanded(server.cwd or "~"))
    if not cwd.is_dir():
        raise ToolError(
            f"The MCP server `{name}` starts in {cwd}, which is no folder. Set `mcp.{name}.cwd`."
        )
    program, *arguments = (_expanded(SECRET.sub(secret, word)) for word in server.command)
    found = shutil.which(cwd / program if "/" in program else program, path=env["PATH"])
    if found is None:
        raise ToolError(
            f"The MCP server `{name}` cannot start: `{server.command[0]}` was not found, or is "
            "not executable. Install it, or check PATH. Each argument is a word of its own."
        )
    return ServerLaunch(name, settings, server, masker, [str(found), *arguments], env, cwd)


def _inherited(settings: Settings) -> dict[str, str]:
    return {
        name: value
        for name, value in settings.variables().items()
        if _PASSED_ON.fullmatch(name) or (_ROUTE.fullmatch(name) and "@" not in value)
    } | outbound.variables(settings)


def _expanded(word: str) -> str:
    return f"{Path.home()}{word[1:]}" if word == "~" or word.startswith("~/") else word
