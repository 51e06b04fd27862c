"""E-mail, in by IMAP and out by SMTP. A chat is one address, and a thread its first Message-ID."""

import asyncio
import hashlib
import logging
import re
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import format_datetime
from functools import partial

from perdure.channels.base import Undelivered
from perdure.channels.chat.base import (
    Attachment,
    Capabilities,
    ChatAdapter,
    ChatAddress,
    InboundMessage,
    InboundSink,
)
from perdure.channels.chat.outbound import OutboundMessage
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.integrations.email.authentication import server_of
from perdure.integrations.email.document import MailHtml
from perdure.integrations.email.login import MailAccount
from perdure.integrations.email.parser import MESSAGE_ID, ParsedMail
from perdure.integrations.email.servers import ImapFolder, smtp, submit
from perdure.integrations.email.settings import ADDRESS, EmailConfig
from perdure.integrations.email.tokens import channel_token

log = logging.getLogger(__name__)

LARGEST_MAIL = 50 * 2**20

_LONGEST_SUBJECT = 200
_MOST_SEARCHED = 50
_LOOKUP_TIMEOUT = 10
# Folded, a long Message-ID would be encoded, and no program would know it again.
_POLICY = policy.SMTP.clone(cte_type="7bit", refold_source="none")


def open_adapter(config: EmailConfig, secrets: Mapping[str, str]) -> ChatAdapter:
    return Email(MailAccount(config, secrets["EMAIL_PASSWORD"]))


def open_connected(config: EmailConfig, settings: Settings) -> ChatAdapter:
    tokens = partial(channel_token, settings, config.connection or "")
    return Email(MailAccount(config, tokens=tokens))


@dataclass(frozen=True)
class _Cursor:
    validity: int
    uid: int
    arrived: int
    """In seconds since 1970. It recovers the position when the server assigns new UIDs."""

    def __str__(self) -> str:
        return f"{self.validity}:{self.uid}:{self.arrived}"


class Email(ChatAdapter):
    name = "email"
    abilities = Capabilities(MailHtml(), longest=500_000, largest_file=15 * 2**20, attaches=True)

    def __init__(self, account: MailAccount) -> None:
        self._account = account
        assert isinstance(account.config, EmailConfig)
        self._config = account.config

    async def whoami(self) -> str:
        folder = ImapFolder(self._account) if self._config.imap else nullcontext()
        async with folder, smtp(self._account):
            return self._config.address

    async def listen(self, mailbox: InboundSink) -> None:
        if self._config.imap is None:
            await mailbox.connected()
            await asyncio.Event().wait()
        async with ImapFolder(self._account) as folder:
            cursor = await self._resume(folder, mailbox)
            await mailbox.connected()
            while True:
                # `n:*` always holds the newest mail, even if its UID is below n.
                found = await folder.search("UID", f"{cursor.uid + 1}:*")
                if not (new := [uid for uid in found if uid > cursor.uid]):
                    await folder.wait(self._config.poll.total_seconds())
                for uid in new:
                    arrived = await self._receive(folder, uid, mailbox)
                    cursor = _Cursor(folder.validity, uid, max(arrived, cursor.arrived))
                    await mailbox.advance(str(cursor))

    async def locate(self, target: str) -> ChatAddress:
        return ChatAddress(_checked(target.strip().lower()))

    async def send(self, address: ChatAddress, message: OutboundMessage, key: str) -> str:
        recipient, me = _checked(address.chat), self._config.address
        digest = hashlib.sha256(f"{recipient} {key}".encode()).hexdigest()[:32]
        message_id = f"<{digest}@{me.rpartition('@')[2]}>"
        mail = await asyncio.to_thread(_body, message)
        mail["From"], mail["To"] = me, recipient
        mail.set_raw("Message-ID", message_id)
        mail["Date"] = format_datetime(now())
        mail["Auto-Submitted"] = "auto-replied" if address.thread else "auto-generated"
        mail["X-Auto-Response-Suppress"], mail["X-Mailer"] = "All", "Perdure"
        subject = message.subject or message.plain.strip().partition("\n")[0][:70]
        subject = subject or (message.file.name if message.file else "")
        if address.thread and MESSAGE_ID.fullmatch(address.thread):
            chain = [address.thread]
            if self._config.imap and (latest := await self._latest(address)):
                chain += [each for each in latest.ids("message-id")[:1] if each not in chain]
                subject = "Re: " + re.sub(
                    r"(?i)^((re|aw|sv|antw|odp|回复|答复|回覆) ?[:\uff1a] *)+", "", latest.subject
                )
            mail.set_raw("In-Reply-To", chain[-1])
            mail.set_raw("References", " ".join(chain))
        # The newer way to fold loses spaces between encoded words.
        mail.set_raw(
            "Subject", Header(_one_line(subject) or "Perdure", header_name="Subject").encode()
        )
        await submit(self._account, recipient, mail.as_bytes())
        return message_id

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        validity, uid, index = map(int, attachment.handle.split(":"))
        if index < 0:
            raise Undelivered(f"The mail has more than {LARGEST_MAIL:,} bytes.")
        if self._config.imap is None:
            raise Undelivered("The channel no longer has an IMAP server.")
        async with ImapFolder(self._account) as folder:
            found = await folder.read([uid]) if folder.validity == validity else []
        if not found:
            raise Undelivered("The mail is no longer in the folder.")
        _, _, content = await asyncio.to_thread(lambda: list(ParsedMail(found[0]).files())[index])
        if len(content) > limit:
            raise Undelivered(f"The file has more than {limit:,} bytes.")
        return content

    async def close(self) -> None:
        return None

    async def _resume(self, folder: ImapFolder, mailbox: InboundSink) -> _Cursor:
        before = _Cursor(*map(int, mailbox.cursor.split(":"))) if mailbox.cursor else None
        if before and before.validity == folder.validity:
            return before
        newest = max(await folder.search("ALL"), default=0)
        if before:
            # IMAP searches only by day, in the server's zone. Mails already stored are recognised
            # by their ids.
            day = datetime.fromtimestamp(before.arrived, UTC).date() - timedelta(days=1)
            for uid in await folder.search("SINCE", day):
                await self._receive(folder, uid, mailbox, not_before=before.arrived)
        cursor = _Cursor(folder.validity, newest, int(now().timestamp()))
        await mailbox.advance(str(cursor))
        return cursor

    async def _receive(
        self, folder: ImapFolder, uid: int, mailbox: InboundSink, not_before: int = 0
    ) -> int:
        """Returns when the mail arrived."""
        if (facts := (await folder.facts([uid])).get(uid)) is None:
            return 0
        size, arrived = facts[0], int(facts[1].timestamp())
        if arrived >= not_before:
            for raw in await folder.read([uid], "HEADER" if size > LARGEST_MAIL else ""):
                handle = f"{folder.validity}:{uid}"
                if message := await asyncio.to_thread(self._parsed, raw, handle, size):
                    await mailbox.put(message)
        return arrived

    def _parsed(self, raw: bytes, handle: str, size: int) -> InboundMessage | None:
        try:
            message = (mail := ParsedMail(raw)).incoming(self._config, handle)
        except Exception as error:  # One broken mail must not hold up all that come after it.
            log.warning("The mail %s cannot be read (%s).", handle, type(error).__name__)
            return None
        if message and not (message.is_proven or message.is_automatic):
            log.warning(
                "Nothing proves that a mail is from %s. Its top Authentication-Results is of %r. "
                "See `channels.email.authserv_id`.",
                message.sender,
                server_of(mail.header("authentication-results"))[:100],
            )
        if message and size > LARGEST_MAIL:
            whole = Attachment("mail.eml", "message/rfc822", f"{handle}:-1", size)
            return replace(message, attachments=(whole,))
        return message

    async def _latest(self, address: ChatAddress) -> ParsedMail | None:
        """The person's last mail in the thread, for its subject. None if the lookup fails."""
        with suppress(Undelivered, TimeoutError):
            async with asyncio.timeout(_LOOKUP_TIMEOUT), ImapFolder(self._account) as folder:
                uids = (await folder.search("FROM", address.chat))[-_MOST_SEARCHED:]
                mails = map(ParsedMail, reversed(await folder.read(uids, "HEADER")))
                return next((mail for mail in mails if mail.thread == address.thread), None)
        return None


def _checked(recipient: str) -> str:
    if not re.fullmatch(ADDRESS, recipient) or "=?" in recipient:
        raise Undelivered(f"{recipient[:80]!r} is not one e-mail address, like `ada@example.com`.")
    return recipient


def _one_line(text: str) -> str:
    """Makes text safe for a header.

    The library would decode an encoded word, and write any line break that it hides.
    """
    words = re.sub(r"[\x00-\x1f\x7f\ud800-\udfff]", " ", text).replace("=?", "= ?").split()
    return " ".join(words)[:_LONGEST_SUBJECT]


def _body(message: OutboundMessage) -> EmailMessage:
    mail = EmailMessage(_POLICY)
    mail.set_content(message.plain)
    if message.markup:
        mail.add_alternative(message.markup, subtype="html")
    for file in filter(None, [message.file, *message.more_files]):
        found = re.match(r"(?!multipart|message)([\w.+-]+)/([\w.+-]+)", file.media_type, re.ASCII)
        main, sub = found.groups() if found else ("application", "octet-stream")
        is_utf8 = main == "text" and file.content.decode(errors="ignore").encode() == file.content
        charset = {"charset": "utf-8"} if is_utf8 else {}
        name = _one_line(file.name)
        mail.add_attachment(file.content, maintype=main, subtype=sub, filename=name, params=charset)
    return mail
