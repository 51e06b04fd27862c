"""Connections to the IMAP and SMTP servers, and what their failures mean."""

import asyncio
import imaplib
import logging
import re
import selectors
import socket
import ssl
import unicodedata
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

import aiosmtplib
from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientError, LoginError
from python_socks.sync import Proxy as SocksProxy

from perdure.channels.base import MaybeDelivered, Undelivered
from perdure.channels.chat.base import RateLimited
from perdure.config import outbound
from perdure.core.clock import now
from perdure.integrations.email.login import MailAccount
from perdure.integrations.email.settings import EmailConfig, Mailbox, MailServer
from perdure.network.failures import failure_reason

T = TypeVar("T")

_TIMEOUT = 60
_GREETING_SECONDS = 5
_MOST_IN_A_COMMAND = 500
_FACTS = ["RFC822.SIZE", "INTERNALDATE"]
_LONGEST_IDLE = 9 * 60
# SMTP names no time to wait.
_THROTTLED_FOR = 60
_THROTTLED = re.compile(r"rate.?limit|too many|throttl|4\.7\.28", re.IGNORECASE)
_NOT_THE_PASSWORD = re.compile(
    r"\[(UNAVAILABLE|INUSE|LIMIT|SERVERBUG)\]|socket error|too many", re.I
)

# Below this level it logs whole mails, and some forms of login.
logging.getLogger("imapclient").setLevel(logging.WARNING)


class _Client(IMAPClient):  # type: ignore[misc]
    def _create_IMAP4(self) -> imaplib.IMAP4:
        """Connects through the proxy, if any. The library has no other way to take a connection."""
        if (tunnel := _tunnel(self.host, self.port)) is None:
            made: imaplib.IMAP4 = super()._create_IMAP4()
            return made
        sock = (
            self.ssl_context.wrap_socket(tunnel, server_hostname=self.host) if self.ssl else tunnel
        )

        class Tunnelled(imaplib.IMAP4):
            def _create_socket(self, timeout: float | None) -> socket.socket:
                return sock

        return Tunnelled(self.host, self.port)


class ImapFolder:
    """The folder that is watched, read-only. imapclient blocks, so each call takes a thread."""

    def __init__(self, account: MailAccount, name: str | None = None) -> None:
        """Without a `name`, it is the channel's folder."""
        self._account = account
        self._stated = name or getattr(account.config, "folder", "INBOX")
        self._client: Any = None
        self._is_closed = False
        self._next = 0
        self.validity = 0
        """When this changes, the folder's UIDs are new ones."""

    async def __aenter__(self) -> "ImapFolder":
        try:
            server = self._account.config.imap
            assert server is not None
            await self._account.log_in(
                server.host,
                server.port_or(993, 143),
                lambda secret: self._call(partial(self._open, server, secret)),
            )
        except BaseException:
            self._close()
            raise
        return self

    async def __aexit__(self, *error: object) -> None:
        self._close()

    async def search(self, *criteria: object) -> list[int]:
        # Some servers show a session its new mail only after another command.
        await self._call(self._client.noop)
        charset = None if all(str(each).isascii() for each in criteria) else "UTF-8"
        return sorted(await self._call(lambda: self._client.search(list(criteria), charset)))

    async def newest(self) -> int:
        """Mail with a higher UID came after the folder was opened."""
        return self._next - 1 if self._next else max(await self.search("ALL"), default=0)

    async def facts(self, uids: list[int]) -> dict[int, tuple[int, datetime]]:
        """The size of each mail that is still there, and when it arrived, in the order given."""
        found: dict[int, dict[bytes, Any]] = {}
        for start in range(0, len(uids), _MOST_IN_A_COMMAND):
            some = uids[start : start + _MOST_IN_A_COMMAND]
            found |= await self._call(partial(self._client.fetch, some, _FACTS))
        there = (uid for uid in uids if b"RFC822.SIZE" in found.get(uid, {}))
        return {uid: (found[uid][b"RFC822.SIZE"], _arrival(found[uid])) for uid in there}

    async def read(self, uids: list[int], section: str = "") -> list[bytes]:
        found = await self._call(lambda: self._client.fetch(uids, [f"BODY.PEEK[{section}]"]))
        mails = (found.get(uid, {}).get(f"BODY[{section}]".encode()) for uid in uids)
        return [mail for mail in mails if mail]

    async def wait(self, seconds: float) -> None:
        """Waits for new mail, and returns early if the server reports a change."""
        if await self._call(lambda: self._client.has_capability("IDLE")):
            await self._call(lambda: self._idle(min(seconds, _LONGEST_IDLE)))
        else:
            await asyncio.sleep(seconds)

    def _idle(self, seconds: float) -> None:
        self._client.idle()
        # `idle_check` reads without blocking, and gives up on a line that comes in two pieces.
        with selectors.DefaultSelector() as news:
            news.register(self._client.socket(), selectors.EVENT_READ)
            news.select(seconds)
        self._client.idle_done()

    def _open(self, server: MailServer, secret: str) -> None:
        account, context = self._account, _verifying(server.security)
        self._disconnect()
        self._client = client = _Client(
            server.host,
            server.port_or(993, 143),
            ssl=server.security == "implicit",
            ssl_context=context,
            timeout=_TIMEOUT,
        )
        client.normalise_times = False
        if self._is_closed:
            client.shutdown()
            return
        if server.security == "starttls":
            client.starttls(context)
        try:
            if account.tokens:
                # A refusal comes as a second challenge, which wants an empty answer.
                answers = iter([f"user={account.user}\1auth=Bearer {secret}\1\1"])
                client.sasl_login("XOAUTH2", lambda _: next(answers, ""))
            elif (account.user + secret).isascii():
                client.login(account.user, secret)
            else:
                client.plain_login(account.user, secret)
        except LoginError as error:
            if isinstance(error.__context__, client.AbortError) or _NOT_THE_PASSWORD.search(
                str(error)
            ):
                raise
            raise account.refused("IMAP", re.sub(r"^b'(.*)'$", r"\1", str(error))) from None
        if client.has_capability("ID"):  # NetEase opens no folder for a client with no name.
            with suppress(IMAPClientError):
                client.id_({"name": "Perdure", "version": version("perdure")})
        status = client.select_folder(self._name(), readonly=True)
        self.validity, self._next = status[b"UIDVALIDITY"], status.get(b"UIDNEXT", 0)

    def _name(self) -> str:
        """The folder's name as the server spells it, which may differ in case or Unicode form."""
        stated = self._stated
        if not re.search("[*%]", stated) and self._client.folder_exists(stated):
            return stated
        names: list[str] = [name for *_, name in self._client.list_folders()]
        for name in names:
            if _folded(name) == _folded(stated):
                return name
        known = self._account.quote(", ".join(names))
        key = "mail" if isinstance(self._account.config, Mailbox) else "channels.email.folder"
        raise Undelivered(f"There is no folder `{stated}`. Set `{key}` to one of: {known}.")

    async def _call(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(work)
        except (OSError, IMAPClientError) as error:
            raise self._account.unreachable("IMAP", error) from None

    def _close(self) -> None:
        """Closes the socket, which also wakes a thread that waits for the server.

        It sends no LOGOUT, which would wait for that thread and for the server.
        """
        self._is_closed = True
        self._disconnect()

    def _disconnect(self) -> None:
        if self._client is not None:
            with suppress(OSError):
                self._client.socket().shutdown(socket.SHUT_RDWR)
            with suppress(OSError):
                self._client.shutdown()


@asynccontextmanager
async def smtp(account: MailAccount) -> AsyncIterator[aiosmtplib.SMTP]:
    """A logged-in SMTP connection. A failure in the block counts as nothing sent."""
    assert isinstance(account.config, EmailConfig)
    server = account.config.smtp
    port = server.port_or(465, 587)
    try:
        context = await asyncio.to_thread(_verifying, server.security)
        tunnel = await asyncio.to_thread(_tunnel, server.host, port)
    except OSError as error:
        raise account.unreachable("SMTP", error) from None
    client = aiosmtplib.SMTP(
        hostname=server.host,
        port=None if tunnel else port,
        sock=tunnel,
        local_hostname=account.config.address.rpartition("@")[2],
        use_tls=server.security == "implicit",
        start_tls=server.security == "starttls",
        tls_context=context,
        timeout=_TIMEOUT,
    )

    async def log_in(secret: str) -> None:
        try:
            await (client.auth_xoauth2 if account.tokens else client.login)(account.user, secret)
        except aiosmtplib.SMTPResponseException as error:
            raise _refusal(account, error) from None

    try:
        await client.connect()
        await client.ehlo()
        if client.supports_extension("auth"):
            await account.log_in(server.host, port, log_in)
        yield client
        with suppress(aiosmtplib.SMTPException, OSError):
            await client.quit(timeout=2)
    except aiosmtplib.SMTPResponseException as error:
        raise _refusal(account, error) from None
    except (aiosmtplib.SMTPException, OSError) as error:
        raise account.unreachable("SMTP", error) from None
    finally:
        client.close()


async def submit(account: MailAccount, recipient: str, mail: bytes) -> None:
    async with smtp(account) as client:
        await client.mail(account.config.address)
        await client.rcpt(recipient)
        try:
            await client.data(mail)
        except (aiosmtplib.SMTPException, OSError) as error:
            if isinstance(error, aiosmtplib.SMTPDataError) and error.code >= 400:
                raise
            why = account.quote(error)
            raise MaybeDelivered(f"The SMTP server did not confirm the mail: {why}.") from None


def _refusal(account: MailAccount, error: aiosmtplib.SMTPResponseException) -> Undelivered:
    said, is_passing = f"{error.code} {error.message}", error.code < 500
    is_login = isinstance(error, aiosmtplib.SMTPAuthenticationError) or error.code == 530
    if is_login and not is_passing:
        return account.refused("SMTP", said)
    message = f"The SMTP server answered {account.quote(said)}."
    if is_passing and _THROTTLED.search(said):
        return RateLimited(message, _THROTTLED_FOR)
    return Undelivered(message, is_passing)


def greets_in_plain_text(host: str, port: int) -> bool:
    """A server with implicit TLS waits for the client to speak first. This blocks."""
    with (
        suppress(OSError),
        _tunnel(host, port) or socket.create_connection((host, port), _GREETING_SECONDS) as sock,
    ):
        sock.settimeout(_GREETING_SECONDS)
        return bool(sock.recv(1))
    return False


def _arrival(facts: dict[bytes, Any]) -> datetime:
    # Some servers copy it from the Date line, which may hold anything.
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        arrived: datetime = min(facts[b"INTERNALDATE"], now())
        return arrived
    return now()


def _verifying(security: str) -> ssl.SSLContext | None:
    return None if security == "none" else outbound.ssl_context()


def _tunnel(host: str, port: int) -> socket.socket | None:
    """Connects through a SOCKS proxy if one is set, with blocking I/O.

    HTTP proxies are not used, since they refuse the ports of mail.
    """
    proxy = outbound.proxies().for_host("all", host, port)
    if not (proxy and proxy.is_socks):
        return None
    try:
        return SocksProxy(**proxy.socks_options()).connect(host, port, timeout=_TIMEOUT)
    except Exception as error:  # The errors of python-socks have no common base.
        raise proxy.failure(failure_reason(error)) from None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
