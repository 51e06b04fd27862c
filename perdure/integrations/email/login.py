"""How an account logs in, by password or by token, and what to say when it cannot."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from perdure.channels.base import Undelivered
from perdure.channels.chat.base import BadCredentials
from perdure.config.proxies import ProxyError
from perdure.integrations.email.settings import EmailConfig, Mailbox
from perdure.network.failures import failure_reason, is_untrusted

Tokens = Callable[[str, int, str | None], Awaitable[str]]
"""Gives a token for a host and port, other than the one that was rejected, if it can."""

_ENCODED_LOGIN = re.compile(r"dXNlcj[\w+/=]+")
"""XOAUTH2's `user=…` in base64."""


@dataclass(frozen=True)
class MailAccount:
    config: EmailConfig | Mailbox
    password: str = field(default="", repr=False)
    key: str = "channels.email"
    """Where its settings are. Empty while they are not saved."""
    variable: str = "EMAIL_PASSWORD"
    tokens: Tokens | None = None
    """If there are any, they take the place of the password."""

    @property
    def user(self) -> str:
        return self.config.user or self.config.address

    async def log_in(self, host: str, port: int, attempt: Callable[[str], Awaitable[None]]) -> None:
        """Calls `attempt` with the password or a token, and once more if a token is refused."""
        if self.tokens is None:
            return await attempt(self.password)
        token = await self.tokens(host, port, None)
        try:
            return await attempt(token)
        except BadCredentials:
            return await attempt(await self.tokens(host, port, token))

    def quote(self, said: object) -> str:
        """A server's answer without the login, since it may repeat a command that it refused."""
        text = str(said).replace(self.password, "[password]") if self.password else str(said)
        return " ".join(_ENCODED_LOGIN.sub("[token]", text).split())[:200].rstrip(".")

    def refused(self, kind: str, said: object) -> BadCredentials:
        cause = f"The {kind} server refused the login of {self.user}: {self.quote(said)}."
        if self.tokens:
            return BadCredentials(
                f"{cause} Check that {kind} is turned on for this mailbox, and sign in as "
                f"{self.user} with `perdure connect {self.config.connection}`."
            )
        if not self.key:
            return BadCredentials(f"{cause} Some providers take only an app password.")
        fix = f"Check `{self.key}.user`, and run `perdure config set {self.variable}`."
        return BadCredentials(f"{cause} {fix}")

    def unreachable(self, kind: str, error: Exception) -> Undelivered:
        if is_untrusted(error):
            return Undelivered(f"The {kind} server's {failure_reason(error).removeprefix('its ')}.")
        if isinstance(error, ProxyError):
            return Undelivered(f"Could not connect to the {kind} server: {error}.", passing=True)
        why = self.quote(error) or "the connection broke"
        fix = f"If this lasts, check {f'`{self.key}.{kind.lower()}`' if self.key else 'its name'}."
        return Undelivered(f"The {kind} server failed: {why}. {fix}", passing=True)
