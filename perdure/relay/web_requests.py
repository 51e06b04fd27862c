"""Which requests may reach the Web UI. Any page can make the owner's browser send one."""

import hmac
import socket

from perdure.relay import LOOPBACK, UI_ADDRESS_FILE
from perdure.relay.callers import PeerKind

_LONGEST_HEAD = 64 * 1024
_OWN_NAMES = (LOOPBACK, "localhost")
_ABOUT_THE_CONNECTION = (b"connection:", b"keep-alive:", b"upgrade:")


class RefusedRequest(Exception):
    def response(self) -> bytes:
        body = f"{self}\n".encode()
        head = (
            "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain; charset=utf-8\r\n"
            f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        )
        return head.encode() + body


def read_head(connection: socket.socket) -> tuple[list[bytes], bytes]:
    """The lines of a request's head, and as much of its body as has come with them."""
    received = b""
    while b"\r\n\r\n" not in received:
        if len(received) > _LONGEST_HEAD:
            raise RefusedRequest(f"A request's headers may have up to {_LONGEST_HEAD:,} bytes.")
        if not (more := connection.recv(_LONGEST_HEAD)):
            raise ConnectionError("It closed before its request was whole.")
        received += more
    head, _, rest = received.partition(b"\r\n\r\n")
    return head.split(b"\r\n"), rest


def check(head: list[bytes], caller: PeerKind, secret_host: str) -> None:
    """Raises RefusedRequest unless the request may reach the Web UI."""
    pairs = (line.decode("latin-1").lower().partition(":") for line in head[1:])
    headers = {name: value.strip() for name, _, value in pairs}
    host = headers.get("host", "")
    name = host.partition(":")[0]
    knows_secret = hmac.compare_digest(name.encode(), secret_host.encode())
    if caller is PeerKind.OTHER_USER:
        raise RefusedRequest("This Web UI belongs to another user.")
    if not (knows_secret or name in _OWN_NAMES):
        raise RefusedRequest(f"This Web UI answers only at {' and '.join(_OWN_NAMES)}.")
    if not (knows_secret or caller is PeerKind.OWNER):
        raise RefusedRequest(
            "This Web UI answers only its owner. Through an SSH tunnel, or from a sandboxed "
            f"browser, open the address in the file service/{UI_ADDRESS_FILE} in Perdure's home."
        )
    # Another port of this machine counts as `same-site`, and an agent's dev server is one.
    is_own_page = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    follows_link = head[0].startswith(b"GET ") and headers.get("sec-fetch-dest") == "document"
    if not (is_own_page or follows_link) or headers.get("origin") not in (None, f"http://{host}"):
        raise RefusedRequest("Another site may link to this Web UI, and may not send it requests.")


def as_last_request(head: list[bytes]) -> bytes:
    """Adds `Connection: close`, so that no later request on the connection goes unchecked."""
    kept = [line for line in head if not line.lower().startswith(_ABOUT_THE_CONNECTION)]
    return b"\r\n".join([*kept, b"Connection: close", b"", b""])
