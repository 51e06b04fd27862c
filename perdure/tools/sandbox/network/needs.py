"""Which hosts a command will need: those that it names, and those that it needed before."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import filterfalse

from perdure.config.network import is_loopback
from perdure.core import disk, hosts
from perdure.core.hosts import Host
from perdure.core.ids import derived_id
from perdure.tools.base import ToolEnvironment
from perdure.tools.files.workspace_paths import root
from perdure.tools.sandbox import scratch
from perdure.tools.sandbox.network import mirrors
from perdure.tools.shell import network_use
from perdure.tools.workspace import git

ARGUMENT = "hosts"
"""The argument of a call that lists the hosts to ask a person about. Only Perdure can add it."""
MOST_ASKED = 10

_FILE = "needed-hosts.json"
_MOST_REMEMBERED = 200
_GIT_REMOTE = re.compile(r"git (fetch|pull|push|ls-remote)( -\S+)*( (?P<name>[\w.-]+)( .*)?)?")
_OPTION_WITH_TEXT = re.compile(r" (-H|--header|-d|--data\S*|--json|-e|--referer|-A) (\S+: )?\S+")

Script = str | Sequence[str]
"""A shell script, or an argument list that ends in Python code."""


def named(tool_env: ToolEnvironment, script: Script) -> list[str]:
    """Returns the hosts in the command's text, or in the settings of the program that it runs.

    This does brief blocking I/O.
    """
    if not isinstance(script, str):
        fetches = network_use.fetches_in_python(script[-1])
        return _entries(_remote(mirrors.hosts_in(script[-1])) if fetches else ())
    found: list[Host] = []
    for text in network_use.commands(script):
        installer = network_use.installer(text)
        if installer in mirrors.VARIABLES and not re.search(r" --(no-index|offline)\b", text):
            found += mirrors.hosts_of(tool_env.settings, installer)
        if network_use.connects_to_its_urls(text):
            found += _remote(mirrors.hosts_in(_OPTION_WITH_TEXT.sub("", text)))
        if remote := _GIT_REMOTE.fullmatch(text):
            values = git.configuration(tool_env.settings.environ, root(tool_env)).values
            url = values.get(f"remote.{remote['name'] or 'origin'}.url", "")
            found += _remote(mirrors.hosts_in(url))
    return _entries(found)


def remembered(tool_env: ToolEnvironment, script: Script) -> list[str]:
    """Returns the hosts that the same command needed earlier in this conversation.

    This does brief blocking I/O.
    """
    known = _read(tool_env)
    keys = _keys(script) if known else []
    return list(dict.fromkeys(entry for key in keys for entry in known.get(key, ())))


def remember(tool_env: ToolEnvironment, script: Script, needed: Collection[str]) -> None:
    """Stores the hosts, each as `name:port`, that the command reached or was refused.

    This does brief blocking I/O.
    """
    known, entries = _read(tool_env), _entries(map(hosts.parse, needed))
    if not (known or entries):
        return
    keys = _keys(script)
    # An installer with nothing to fetch this time will need its registry again.
    changed = {k: v for k, v in known.items() if k not in keys or k in network_use.INSTALLERS}
    changed |= dict.fromkeys(keys if entries else (), entries)
    if changed != known:
        data = json.dumps(dict([*changed.items()][-_MOST_REMEMBERED:])).encode()
        file = scratch.own_folder(tool_env) / _FILE
        with suppress(OSError):
            disk.write(file, data, durable=False)


def as_entry(host: Host) -> str:
    """Formats a host for `network`, with a port only if that is unusual or the host is private."""
    return host.name if host.port in (80, 443) and not host.is_private else str(host)


def _entries(found: Iterable[Host]) -> list[str]:
    return list(dict.fromkeys(map(as_entry, found)))


def _remote(found: Iterable[Host]) -> Iterator[Host]:
    """Leaves out loopback addresses, which in a command mean the sandbox itself."""
    return (host for host in found if not is_loopback(host.name))


def _keys(script: Script) -> list[str]:
    """Returns the keys under which a command's hosts are stored.

    A model seldom repeats a script exactly, so each command in it has its own key.
    """
    if not isinstance(script, str):
        return [derived_id(script[-1])]
    texts = [*filterfalse(network_use.is_usually_local, network_use.commands(script))]
    if installers := [*filter(None, map(network_use.installer, texts))]:
        return [derived_id(script), *installers]
    # `python3` or `bash` alone reads its program from standard input, so it gets no key.
    return [derived_id(text) for text in (script, *(text for text in texts if " " in text))]


def _read(tool_env: ToolEnvironment) -> dict[str, list[str]]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads((scratch.own_folder(tool_env) / _FILE).read_bytes()))
    return {}
