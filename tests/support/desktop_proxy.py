"""A proxy on loopback that speaks HTTP and SOCKS5 on one port, and leads every name to loopback."""

import re
import socket
import ssl
import threading
from base64 import b64encode
from contextlib import contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

import trustme

LOGIN = "me:p@ss/w#rd"


class _Handler(StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            is_socks = self.rfile.peek(1)[:1] == b"\x05"
            self._socks() if is_socks else self._http()

    def _http(self):
        head = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n")) + b"\r\n"
        method, name, port = re.match(rb"(\w+) (?:http://)?([^:/]+):?(\d*)", head).groups()
        self.server.asked.append(name.decode())
        status = self.server.status
        if self.server.login and b64encode(self.server.login.encode()) not in head:
            status = 407
        if status:
            self.wfile.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % status)
        elif method == b"CONNECT":
            self._relay(int(port), reply=b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            head = re.sub(rb"http://[^/]+", b"", head, count=1)
            self._relay(int(port), first=re.sub(rb"Proxy-Auth.*\n", b"", head))

    def _socks(self):
        read = self.rfile.read
        read(read(2)[1])
        self.wfile.write(b"\x05\x02" if self.server.login else b"\x05\x00")
        if self.server.login:
            login = read(read(2)[1]) + b":" + read(read(1)[0])
            self.wfile.write(bytes([1, is_wrong := login.decode() != self.server.login]))
            if is_wrong:
                return
        self.server.asked.append(read(read(5)[4]).decode())
        self._relay(int.from_bytes(read(2)), reply=b"\x05\x00\x00\x01" + bytes(6))

    def _relay(self, port, first=b"", reply=b""):
        with socket.create_connection(("127.0.0.1", self.server.ports.get(port, port))) as far:
            self.wfile.write(reply)
            far.sendall(first)
            threading.Thread(target=_copy, args=[self.rfile.read1, far], daemon=True).start()
            _copy(far.recv, self.connection)


def _copy(read, target):
    with suppress(OSError, ValueError):
        while chunk := read(65536):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


@contextmanager
def desktop_proxy(tls=None):
    """`asked` has the names that it was asked for. It answers with `status`, if that is set."""
    with ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.daemon_threads, server.block_on_close = True, False
        server.asked, server.ports, server.login, server.status = [], {}, None, None
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def own_authority(file):
    """Writes the authority's certificate, and returns a server's context that it has signed."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "site.test").configure_cert(context)
    authority.cert_pem.write_to_path(file)
    return context
