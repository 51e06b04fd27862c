"""The `mcp` section."""

import re
from datetime import timedelta
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from perdure.core.fields import Duration, Many, Section, Words, matching
from perdure.core.problems import BadValue

SECRET = re.compile(r"\{secret\.(\w+)(?::-([^{}]*))?\}")
"""Matches `{secret.NAME}`, with an optional default."""
CONNECTION = re.compile(r"\{connection\.([\w-]+)\}")
"""These two are the only placeholders here, so other braces need no escaping."""

ServerName = Annotated[
    str,
    matching(
        r"(?!.*__)[A-Za-z]([A-Za-z0-9_-]{0,30}[A-Za-z0-9])?",
        "an MCP server's name",
        "Use up to 32 letters, digits, `-` and single `_`, starting with a letter.",
    ),
]
_Variable = Annotated[str, matching(r"[^=\0\s]+", "a variable's name", "Write it like `API_URL`.")]
_Header = Annotated[
    str, matching(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", "a header's name", "Write it like `X-Api-Key`.")
]


class McpServer(Section):
    command: Many[str] = ()
    """The program and its arguments, for a server that speaks over stdio."""
    env: dict[_Variable, str] = Field(default_factory=dict)
    """The command's variables. It also gets `PATH`, the user's name, shell, locale and folders,
    certificates, and proxies and package indexes that have no password."""
    cwd: Words | None = None
    """Where the command starts. The user's home folder, unless stated."""
    url: Words | None = None
    """For a server that speaks streamable HTTP."""
    headers: dict[_Header, str] = Field(default_factory=dict)
    """For `url`. Here and in `command`, `env` and `url`, `{secret.NAME}` and
    `{connection.NAME}` are read at each use. A header that `{secret.NAME:-}` leaves empty is not
    sent."""
    timeout: Duration = timedelta(seconds=60)
    """For each call."""
    start_timeout: Duration = timedelta(seconds=60)
    """For connecting, and listing the tools."""
    trust_hints: bool = False
    """Takes a tool with the server's `readOnlyHint` as `read`, and one with `idempotentHint` as
    `keyed`."""
    read_only: Many[str] = ()
    """Tools that are `read` while they have the server's `readOnlyHint`, by the server's own names
    for them. `perdure mcp trust` writes it."""
    classes: dict[str, Literal["read", "keyed", "opaque"]] = Field(default_factory=dict)
    """By the tool's name, with or without the server's before it. It wins over a hint."""

    @property
    def secret_names(self) -> list[str]:
        return sorted({name for text in self._templates for name, _ in SECRET.findall(text)})

    @property
    def uses_connections(self) -> bool:
        return any(map(CONNECTION.search, self._templates))

    @property
    def _templates(self) -> tuple[str, ...]:
        return *self.command, *self.env.values(), self.url or "", *self.headers.values()

    @property
    def may_sign_in(self) -> bool:
        """Whether it has a URL and no key, so that a 401 asks each person for a sign-in."""
        has_header = "authorization" in map(str.lower, self.headers)
        has_login = re.match(r"\w+://[^/]*@", self.url or "")
        has_key = self.secret_names or self.uses_connections or has_header or has_login
        return bool(self.url) and not has_key

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise BadValue("An MCP server has either a `command` or a `url`.", "Give one of them.")
        if self.url and not (SECRET.match(self.url) or re.match(r"(?i)https?://[^/]", self.url)):
            raise BadValue("This is not a URL.", "Start it with `https://`.", key="url")
        for key in ("env", "cwd") if self.url else ("headers",):
            if getattr(self, key):
                needs = "command" if self.url else "url"
                raise BadValue(f"`{key}` is for a server with a `{needs}`.", "Remove it.", key=key)
        return self
