"""A loopback IMAP server with one folder, and as much of RFC 3501 as a `mail` source needs."""

import re
import ssl
from datetime import UTC, datetime
from socketserver import StreamRequestHandler, ThreadingTCPServer

import trustme

from tests.support.socket_server import Accepting


class ImapServer(ThreadingTCPServer):
    daemon_threads = True
    password = "a-password-for-imap"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Session)
        self.host, self.authority = f"127.0.0.1:{self.server_address[1]}", trustme.CA()
        self.mails = []
        self.hang_ups = 0
        """How many of the next connections are closed at once."""
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue_cert("127.0.0.1").configure_cert(self.context)

    def __enter__(self):
        self._accepting = Accepting(self)
        return self

    def __exit__(self, *error):
        self._accepting.stop()
        self.server_close()

    def deliver(self, sender, subject, text):
        self.mails.append(f"From: {sender}\r\nSubject: {subject}\r\n\r\n{text}\r\n".encode())


class _Session(StreamRequestHandler):
    def setup(self):
        self.request = self.server.context.wrap_socket(self.request, server_side=True)
        super().setup()

    def finish(self):
        super().finish()
        self.request.close()

    def handle(self):
        if self.server.hang_ups:
            self.server.hang_ups -= 1
            return
        self.wfile.write(b"* OK ready\r\n")
        while line := self.rfile.readline().decode():
            tag, _, command = line.strip().partition(" ")
            is_refused = command.startswith("LOGIN") and self.server.password not in command
            ending = f"{tag} {'NO wrong password' if is_refused else 'OK done'}".encode()
            self.wfile.write(b"\r\n".join([*self._answer(command), ending, b""]))

    def _answer(self, command):
        mails = dict(enumerate(self.server.mails, 1))
        if command == "CAPABILITY":
            yield b"* CAPABILITY IMAP4rev1"
        elif command.startswith("LIST"):
            yield b'* LIST () "/" INBOX'
        elif command.startswith("EXAMINE"):
            yield b"* %d EXISTS\r\n* OK [UIDVALIDITY 1] done" % len(mails)
        elif command.startswith("UID SEARCH"):
            yield " ".join(["* SEARCH", *map(str, mails)]).encode()
        elif fetch := re.match(r"UID FETCH ([\d,]+)", command):
            for uid in map(int, fetch[1].split(",")):
                arrived = f"{datetime.now(UTC):%d-%b-%Y %H:%M:%S +0000}".encode()
                facts = b'RFC822.SIZE %d INTERNALDATE "%s"' % (len(mails[uid]), arrived)
                body = b"BODY[] {%d}\r\n%s" % (len(mails[uid]), mails[uid])
                yield b"* %d FETCH (UID %d %s)" % (uid, uid, body if "BODY" in command else facts)
