"""The sections `channels.email` and `mail`."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from perdure.core import hosts
from perdure.core.fields import Duration, Many, Section, Words, matching
from perdure.core.ids import OWNER
from perdure.core.problems import BadValue, shown
from perdure.integrations.email import providers

ADDRESS = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~.-]{1,64}@[A-Za-z0-9-]{1,63}(\.[A-Za-z0-9-]{1,63}){0,8}"

Tls = Literal["implicit", "starttls", "none"]

_STARTTLS_PORTS = (25, 143, 587)


class MailServer(Section):
    """Or just `host` or `host:port`."""

    host: Annotated[str, matching(r"[\w.:-]+", "a host", "Write it like `mail.example.com`.")]
    """The server's name or address."""
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """By default 993 for IMAP and 465 for SMTP, with implicit TLS."""
    tls: Tls | None = None
    """Unless stated, `starttls` on the ports 25, 143 and 587, and `implicit` on any other. `none`
    is allowed only on loopback."""

    @property
    def security(self) -> Tls:
        return self.tls or ("starttls" if self.port in _STARTTLS_PORTS else "implicit")

    @property
    def is_local(self) -> bool:
        return hosts.is_loopback(self.host)

    def port_or(self, implicit: int, other: int) -> int:
        return self.port or (implicit if self.security == "implicit" else other)

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        host = hosts.parse(value)
        return {"host": host.name, "port": host.port}

    @model_validator(mode="after")
    def _plain_only_on_loopback(self) -> Self:
        if self.tls == "none" and not self.is_local:
            raise BadValue(
                f"Without TLS, the password would go to {shown(self.host)} for anyone to read.",
                "Use `implicit` or `starttls`. `none` is for a server on this machine.",
                key="tls",
            )
        return self


class MailLogin(Section):
    address: Annotated[str, matching(ADDRESS, "an address", "Write it like `ada@example.com`.")]
    """The mailbox's own address."""
    user: Words | None = None
    """The login, if it is not the address."""
    connection: Words | None = None
    """The connection whose token is used in place of a password."""


class Mailbox(MailLogin):
    """Its password is `MAIL_NAME_PASSWORD`."""

    imap: MailServer
    principal: Words = OWNER
    """Only this principal's jobs can read it."""


Mailboxes = dict[
    Annotated[str, matching(r"[a-z][a-z0-9_]{0,39}", "an account's name", "Write it like `work`.")],
    Mailbox,
]


class EmailConfig(MailLogin):
    smtp: MailServer
    """It may be left out for an address at a well-known provider."""
    imap: MailServer | None = None
    """Without it, the channel only sends."""
    authserv_id: Many[Words] = ()
    """How the receiving server names itself in `Authentication-Results`, or `*.` and a domain.
    Without it, no sender is proven, and the channel only sends. The topmost header with that name
    is read, and those directly under it that the sender cannot have written: those above the
    `Received` line of the mail's arrival, or, if the server starts with other checks as Fastmail
    does, those up to the first result of DMARC, DKIM or SPF."""
    folder: Words = "INBOX"
    """The one folder that is read."""
    poll: Duration = timedelta(seconds=30)
    """The longest time between two looks. A server with IDLE tells of mail at once."""

    @model_validator(mode="before")
    @classmethod
    def _known_server(cls, value: Any) -> Any:
        known = isinstance(value, dict) and providers.of_address(str(value.get("address")))
        return {"smtp": known.smtp, **value} if known else value
