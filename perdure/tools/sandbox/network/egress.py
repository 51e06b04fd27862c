"""Decides where a command may connect, connects for it, and records the outcome."""

import asyncio
import socket
from dataclasses import dataclass, field

from perdure.config import outbound
from perdure.config.own_ports import own_ports
from perdure.config.proxies import Proxy
from perdure.core import hosts
from perdure.tools.base import ToolEnvironment, ToolRefused
from perdure.tools.sandbox.network import mirrors, servers, upstream
from perdure.tools.sandbox.network.streams import Streams
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.web import host_rules
from perdure.tools.web.host_rules import HostRules

MOST_RECORDED = 200

_CONNECT_SECONDS = 15
_MOST_PROBLEMS = 5


@dataclass
class Traffic:
    """What one command has done on the network so far. Each host is `name:port`."""

    hosts: list[str] = field(default_factory=list)
    refused_hosts: list[str] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)
    """The hosts that were refused only because `network` does not list them."""
    problems: list[str] = field(default_factory=list)
    """Sentences on why other hosts were refused, or could not be reached."""

    def add_problem(self, problem: str) -> None:
        _add(self.problems, problem, _MOST_PROBLEMS)


class Egress:
    def __init__(self, tool_env: ToolEnvironment, traffic: Traffic) -> None:
        self._tool_env, self._traffic = tool_env, traffic
        listed = tool_env.network if isinstance(tool_env.network, tuple) else ()
        self.hosts = tuple(map(hosts.parse, listed))

    def allows(self, name: str, port: int) -> bool:
        return any(host.covers(name, port) for host in self.hosts)

    async def connect(
        self, name: str, port: int, *, is_plain_http: bool = False
    ) -> tuple[Streams, Proxy | None]:
        """Connects to an allowed host.

        Returns the streams, and the owner's proxy if they lead to it instead of the host. Raises
        ToolRefused or OSError.
        """
        where, traffic = hosts.with_port(name, port), self._traffic
        if not self.allows(name, port):
            _add(traffic.refused_hosts, where)
            _add(traffic.unlisted, where)
            raise ToolRefused(f"The sandbox may not reach {where}.")
        try:
            made = await self._connect(name, port, is_plain_http)
        except ToolRefused as error:
            _add(traffic.refused_hosts, where)
            traffic.add_problem(str(error))
            raise
        except OSError as error:
            why = error.strerror or str(error) or "it did not answer"
            traffic.add_problem(problem := f"{where} could not be reached: {why}.")
            raise OSError(problem) from None
        _add(traffic.hosts, where)
        return made

    async def _connect(
        self, name: str, port: int, is_plain_http: bool
    ) -> tuple[Streams, Proxy | None]:
        scheme = "http" if is_plain_http or port == 80 else "https"
        proxy = outbound.proxies(self._tool_env.settings).for_host(scheme, name, port)
        try:
            addresses = await (await asyncio.to_thread(self._rules)).addresses(name, port)
        except OSError:
            if proxy is None:
                raise
            addresses = []  # Where a proxy is the only way out, only it can look names up.
        await asyncio.to_thread(self._require_not_perdure, name, port, addresses)
        if proxy and is_plain_http and not proxy.is_socks:
            return await upstream.connect(proxy), proxy
        if proxy:
            return await upstream.connect(proxy, (name, port)), None
        for address in addresses:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    return await asyncio.open_connection(address, port), None
            except OSError as error:
                failure = error
        raise failure

    def _rules(self) -> HostRules:
        settings = self._tool_env.settings
        private = [host for host in self.hosts if host.is_private]
        private += [*host_rules.private_hosts(settings), *mirrors.hosts_of(settings)]
        return HostRules(self.hosts, tuple(private), run_masker(self._tool_env), host_rules.look_up)

    def _require_not_perdure(self, name: str, port: int, addresses: list[str]) -> None:
        settings = self._tool_env.settings
        is_local = any(map(_is_this_machine, addresses))
        cluster = (settings.get("TEMPORAL_ADDRESS") or "").lower()
        where = hosts.with_port(name, port)
        if where == cluster or (is_local and port in own_ports(settings)):
            raise ToolRefused(f"{where} is Perdure's own service, which no command may reach.")
        if is_local and port in servers.ports_of_others(self._tool_env):
            raise ToolRefused(f"{where} is a server of another run or conversation.")


def _is_this_machine(address: str) -> bool:
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.bind((address, 0))
    except OSError:
        return False
    return True


def _add(items: list[str], item: str, most: int = MOST_RECORDED) -> None:
    if item not in items and len(items) < most:
        items.append(item)
