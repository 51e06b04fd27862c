"""A command's ways out of its namespace: an HTTP proxy, and a port for each listed host."""

import asyncio
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from urllib.parse import urlsplit

import h11

from perdure.config import proxies
from perdure.config.network import is_loopback
from perdure.core import hosts
from perdure.core.hosts import Host
from perdure.core.problems import BadValue
from perdure.tools.base import ToolRefused
from perdure.tools.sandbox.network import streams
from perdure.tools.sandbox.network.egress import Egress
from perdure.tools.sandbox.network.namespace import Namespace, SocketAddress
from perdure.tools.sandbox.network.streams import Listeners, Streams

ADDRESS = SocketAddress("127.0.0.1", 61080)
"""The proxy's address in the sandbox. Its port is above the kernel's ephemeral range."""

_OWN = "localhost,127.0.0.1,::1,0.0.0.0,.localhost"
_MOST_DIRECT = 50
_LONGEST_NAME = 253
_NOT_PASSED_ON = (b"host", b"connection", b"proxy-connection", b"proxy-authorization", b"upgrade")


class SandboxProxy:
    def __init__(self, egress: Egress) -> None:
        self._egress = egress
        self._direct = _direct_ports(egress.hosts)

    def variables(self) -> dict[str, str]:
        url = f"http://{hosts.with_port(*ADDRESS)}"
        found = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": _OWN}
        found |= {name.upper(): value for name, value in found.items()}
        found |= {"YARN_HTTP_PROXY": url, "YARN_HTTPS_PROXY": url}
        found["GRADLE_OPTS"] = " ".join(
            f"-D{scheme}.proxyHost={ADDRESS.address} -D{scheme}.proxyPort={ADDRESS.port}"
            for scheme in ("http", "https")
        )
        # A refusal is final, so pip need not retry. An update check is no reason to ask a person.
        found |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "npm_config_update_notifier": "false"}
        return found if self._egress.hosts else found | {"PIP_RETRIES": "0"}

    def host_lines(self) -> str:
        """Returns /etc/hosts lines for the listed hosts, for programs that ignore proxies."""
        named = {(at.address, name) for at, name in self._direct.items() if not is_loopback(name)}
        return "".join(f"{address} {name}\n" for address, name in sorted(named))

    @property
    def ports(self) -> set[int]:
        return {ADDRESS.port, *(endpoint.port for endpoint in self._direct)}

    async def start(self, namespace: Namespace, listeners: Listeners) -> None:
        for endpoint, listener in (await namespace.listen([ADDRESS, *self._direct])).items():
            if name := self._direct.get(endpoint):
                await listeners.serve(listener, partial(self._forward, name, endpoint.port))
            else:
                await listeners.serve(listener, partial(self._serve, namespace))

    async def _forward(self, name: str, port: int, client: Streams) -> None:
        with suppress(ToolRefused):
            await streams.join(client, (await self._egress.connect(name, port))[0])

    async def _serve(self, namespace: Namespace, client: Streams) -> None:
        parser, writer = h11.Connection(h11.SERVER), client[1]
        try:
            request = await _next_event(parser, client[0])
            if not isinstance(request, h11.Request):
                return None
            name, port = _destination(request)
            is_tunnel = request.method == b"CONNECT"
            if is_loopback(name) and not self._egress.allows(name, port):
                # This is for the command's own server, from a client that ignores NO_PROXY.
                own = SocketAddress(name if hosts.address_in(name) else "127.0.0.1", port)
                remote, upstream = await namespace.connect(own), None
            else:
                remote, upstream = await self._egress.connect(
                    name, port, is_plain_http=not is_tunnel
                )
        except (h11.ProtocolError, ValueError, BadValue):
            return _decline(writer, "400 Bad Request", "This proxy serves CONNECT and http://.")
        except ToolRefused as error:
            return _decline(writer, "403 Forbidden", str(error))
        except OSError as error:
            return _decline(writer, "502 Bad Gateway", str(error))
        if is_tunnel:
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            remote[1].write(parser.trailing_data[0])
            return await streams.join(client, remote)
        with closing(remote[1]):
            head = _rewritten(request, name, port, upstream)
            sending = asyncio.create_task(_send_one_request(head, parser, client[0], remote[1]))
            try:
                await streams.copy(remote[0], writer)
            finally:
                sending.cancel()


def _direct_ports(listed: Iterable[Host]) -> dict[SocketAddress, str]:
    """Maps a loopback address and port to each listed host that has no wildcard.

    Each name has its own address.
    """
    found: dict[SocketAddress, str] = {}
    numbers: dict[str, int] = {}
    for host in [host for host in listed if "*" not in host.name][:_MOST_DIRECT]:
        is_address = hosts.address_in(host.name) is not None
        if is_loopback(host.name):
            address = host.name if is_address else "127.0.0.1"
        elif is_address:
            continue
        else:
            address = f"127.1.0.{numbers.setdefault(host.name, len(numbers) + 1)}"
        for port in (host.port,) if host.port else (80, 443):
            found[SocketAddress(address, port)] = host.name
    found.pop(ADDRESS, None)
    return found


async def _next_event(parser: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(await reader.read(streams.CHUNK))
    return event


def _destination(request: h11.Request) -> tuple[str, int]:
    """Returns the request's host and port. Raises ValueError or BadValue."""
    target, is_tunnel = request.target.decode("ascii"), request.method == b"CONNECT"
    parts = urlsplit(f"//{target}" if is_tunnel else target)
    name = hosts.parse(parts.hostname or "*").name
    if "*" in name or len(name) > _LONGEST_NAME or not (is_tunnel or parts.scheme == "http"):
        raise ValueError(target)
    return name, parts.port or (443 if is_tunnel else 80)


def _rewritten(
    request: h11.Request, name: str, port: int, upstream: proxies.Proxy | None
) -> h11.Request:
    parts = urlsplit(request.target.decode("ascii"))
    where = hosts.with_port(name, port).removesuffix(":80")
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    kept = [pair for pair in request.headers.raw_items() if pair[0].lower() not in _NOT_PASSED_ON]
    own = [("Host", where), ("Connection", "close"), *(upstream.headers if upstream else ())]
    return h11.Request(
        method=request.method,
        target=f"http://{where}{target}" if upstream else target,
        headers=[*((key.encode(), value.encode()) for key, value in own), *kept],
    )


async def _send_one_request(
    head: h11.Request,
    parser: h11.Connection,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Forwards one request only, since a second could name another host to the owner's proxy."""
    sender = h11.Connection(h11.CLIENT)
    try:
        writer.write(sender.send(head))
        while isinstance(event := await _next_event(parser, reader), h11.Data):
            writer.write(sender.send(event))
            await writer.drain()
        writer.write(sender.send(h11.EndOfMessage()))
        while await reader.read(streams.CHUNK):
            pass
    except (OSError, h11.ProtocolError):
        pass
    writer.close()


def _decline(writer: asyncio.StreamWriter, status: str, reason: str) -> None:
    body = f"{reason}\n".encode()
    head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    writer.write(head.encode() + body)
