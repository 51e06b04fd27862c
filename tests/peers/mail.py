"""Real mail servers on loopback: pymap holds the agent's inbox, and aiosmtpd takes its mail."""

import atexit
import imaplib
import secrets
import ssl
import tempfile
from base64 import b64decode
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy
from email.message import EmailMessage
from functools import cache
from ipaddress import ip_address
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from perdure.channels.chat.base import ChatAddress
from perdure.channels.chat.outbound import OutboundFile
from tests.peers import venvs
from tests.support.chat_rig import Fault, Posted, Rig
from tests.support.ports import reserved_port

PACKAGE = "pymap==0.36.7"
AGENT = "agent@perdure.test"
PASSWORD = "correct-horse-battery"
AUTHSERV_ID = "mx.perdure.test"


MARKS = [pytest.mark.peers, pytest.mark.xdist_group("mail")]

# Its 500,000 rounds of hashing for each login would take most of the tests' time. It has no
# check of tokens, so it is given one that takes any which starts with `valid-`.
_PYMAP = f"""
import functools, pymap.config, pymap.main
pymap.config.BuiltinHash = functools.partial(pymap.config.BuiltinHash, rounds=1)

from pysasl import SASLAuth
from pysasl.creds.plain import PlainCredentials
from pysasl.mechanism import ServerChallenge
from pysasl.mechanism.oauth import OAuth2Mechanism
from pysasl.mechanism.plain import PlainMechanism

class LikeGmail(OAuth2Mechanism):
    def server_attempt(self, responses):
        given, _ = super().server_attempt(responses)
        if b"Bearer valid-" in responses[0].response:
            return PlainCredentials(given.authzid, {PASSWORD!r}), None
        if len(responses) == 1:
            raise ServerChallenge(b'{{"status":"401"}}')
        assert not responses[1].response
        return PlainCredentials(given.authzid, "wrong"), None

pymap.config.IMAPConfig.tls_auth = SASLAuth([PlainMechanism(), LikeGmail()])
pymap.main.main()
"""


class PostOffice(Rig):
    """An empty folder, and an SMTP server of its own. Both servers offer STARTTLS."""

    name = "email"
    lacks = frozenset(
        {"groups", "locations", "edits", "deletes", "buttons", "typing", "keys", *Fault}
    ) - {Fault.DROP}

    def __init__(self):
        self.imap_port, self.certificate = _imap_server()
        self.smtp_port, self.folder = reserved_port(), f"inbox-{secrets.token_hex(4)}"
        self.env = {"EMAIL_PASSWORD": PASSWORD}
        self.config = self.config_with("none")
        self.sent = []
        """What the agent sent, each with the `recipients` of its envelope."""
        self.refusals = []
        """Answers to the next mails, which are not taken. None takes one and hangs up."""

    def __enter__(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate)
        self._smtp = Controller(
            self,
            "127.0.0.1",
            self.smtp_port,
            ready_timeout=60,
            server_hostname=AUTHSERV_ID,
            tls_context=context,
            auth_require_tls=False,
            authenticator=_authenticate,
        )
        self._smtp.start()
        with self.imap() as imap:
            imap.create(self.folder)
        return self

    def __exit__(self, *error):
        self._smtp.stop()

    def config_with(self, tls):
        return {
            "address": AGENT,
            "imap": {"host": "127.0.0.1", "port": self.imap_port, "tls": tls},
            "smtp": {"host": "127.0.0.1", "port": self.smtp_port, "tls": tls},
            "authserv_id": AUTHSERV_ID,
            "folder": self.folder,
            "poll": "1s",
        }

    def config_at(self, host):
        server = {"host": "127.0.0.1", "port": int(host.partition(":")[2]), "tls": "none"}
        return self.config | {"imap": server, "smtp": server}

    def account(self, person):
        return f"{person}@people.test"

    def say(self, person, text, *, reply_to=None, file=None):
        answering = reply_to and next(m for m in self.sent if m["Message-ID"] == reply_to.id)
        self.write(self.account(person), text, answering=answering, file=file)

    def quote(self, person, text, author, quoted):
        text = f"{text}\n\nOn 1 May 2026, {self.account(author)} wrote:\n> {quoted}\n"
        self.write(self.account(person), text, In_Reply_To="<1@elsewhere.test>")

    def say_automatically(self, text):
        self.write(self.account("ann"), text, Auto_Submitted="auto-replied")

    def posted(self):
        return [_posted(mail) for mail in self.sent]

    def fail(self, fault, *, times=1, seconds=1):
        assert fault is Fault.DROP
        self.refusals += [None] * times

    def write(
        self, sender, text, *, subject=None, answering=None, proven=True, file=None, **headers
    ):
        """Delivers a mail to the agent, stamped as by a server that checks DMARC."""
        mail, domain = EmailMessage(), sender.rpartition("@")[2].rstrip(">")
        verdict = "pass" if proven else "fail"
        mail["Authentication-Results"] = f"{AUTHSERV_ID}; dmarc={verdict} header.from={domain}"
        mail["From"], mail["To"] = sender, AGENT
        mail["Message-ID"] = f"<{secrets.token_hex(8)}@{domain}>"
        if answering:
            subject = f"Re: {answering['Subject']}"
            mail["In-Reply-To"] = answering["Message-ID"]
            mail["References"] = (
                f"{answering['References'] or ''} {answering['Message-ID']}".strip()
            )
            quote = "".join(f"> {line}\n" for line in text_of(answering).splitlines())
            text = f"{text}\n\nOn 1 May 2026, {AGENT} wrote:\n{quote}"
        if subject:
            mail["Subject"] = subject
        for name, value in headers.items():
            mail[name.replace("_", "-")] = value
        mail.set_content(text)
        if file:
            mail.add_attachment(file.content, *file.media_type.split("/"), filename=file.name)
        self.deliver(mail.as_bytes(policy=policy.SMTP))
        return mail

    def deliver(self, raw, arrived=None):
        with self.imap() as imap:
            assert imap.append(self.folder, None, arrived, raw)[0] == "OK"

    @contextmanager
    def imap(self):
        with imaplib.IMAP4("127.0.0.1", self.imap_port) as imap:
            imap.login(AGENT, PASSWORD)
            yield imap

    async def auth_XOAUTH2(self, server, arguments):
        login = f"user={AGENT}\1auth=Bearer valid-".encode()
        if not (is_valid := b64decode(arguments[1]).startswith(login)):
            await server.challenge_auth(b'{"status":"401"}')
        return AuthResult(success=is_valid, handled=False)

    async def handle_DATA(self, server, session, envelope):
        if answer := self.refusals.pop(0) if self.refusals else "":
            return answer
        mail = message_from_bytes(envelope.content, policy=policy.default)
        mail.recipients = envelope.rcpt_tos
        self.sent.append(mail)
        if answer is None:
            server.transport.abort()
        return "250 OK"


def text_of(mail):
    return mail.get_body(("plain",)).get_content().replace("\r\n", "\n").strip()


def _posted(mail):
    address = ChatAddress(mail["To"], next(iter((mail["References"] or "").split()), None))
    raw = mail.get_body(("html", "plain")).get_content()
    posted = Posted(mail["Message-ID"], address, text_of(mail), raw)
    for part in mail.iter_attachments():
        content = part.get_payload(decode=True)
        posted.file = OutboundFile(part.get_filename(), part.get_content_type(), content)
    return posted


@cache
def _imap_server():
    """The port and certificate of this process's server. Its tests share `MARKS`."""
    stack = ExitStack()
    atexit.register(stack.close)
    folder, port = Path(stack.enter_context(tempfile.TemporaryDirectory())), reserved_port()
    certificate = _self_signed(folder / "server.pem")
    arguments = [
        *("-c", _PYMAP, "--no-service", "managesieve"),
        *("--host", "127.0.0.1", "--port", str(port), "--cert", certificate),
        *("dict", "--demo-user", AGENT, "--demo-password", PASSWORD),
    ]
    stack.enter_context(venvs.serving(PACKAGE, arguments, folder, port))
    return port, certificate


def _authenticate(server, session, envelope, mechanism, given):
    is_right = (given.login, given.password) == (AGENT.encode(), PASSWORD.encode())
    return AuthResult(success=is_right, handled=False)


def _self_signed(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={AUTHSERV_ID}")
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    secret = key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + secret)
    return path
