"""What the text of a command says about its use of the network."""

import re
import shlex

from perdure.core.messages import JsonObject
from perdure.tools.sandbox.network import needs

_FETCHES = re.compile(
    r"(?<![\w./-])(?:/\S*/)?(?:curl|wget|gh|glab|lynx|w3m|ssh|scp|nc|ncat|socat|telnet)(?![\w.-])"
    r"|\b(?:urlopen|urlretrieve|http\.client|(?:requests|httpx)\.(?:get|post|request))\b"
)
_HARMLESS_OPTION = {
    "curl": re.compile(r"-[sSLfiIv]+|--(silent|show-error|location|fail|compressed)"),
    "wget": re.compile(r"-q|-q?O-|--quiet"),
}
_LOCAL = ("cat", "echo", "grep", "head", "jq", "ls", "pwd", "tail", "wc")


def script_of(arguments: JsonObject) -> str:
    return str(arguments.get("command") or arguments.get("code") or "")


def fetches(script: str) -> bool:
    """Whether it calls a program whose output is whatever a server says."""
    return bool(_FETCHES.search(script))


def brought_in_text(script: str, prepared: JsonObject, receipt: JsonObject) -> bool:
    """Whether its output may be a server's. What git and package managers print does not count."""
    if "hosts" not in receipt:
        return bool(prepared.get("reaches_outside")) and fetches(script)
    # Which hosts a background command will reach is not known yet.
    has_reached = prepared.get("reaches_outside") if "process" in receipt else receipt["hosts"]
    return bool(has_reached) and not needs.only_installs(script)


def only_url(command: str) -> str | None:
    """The URL of a `curl` or `wget` that sends nothing else."""
    try:
        program, *words = shlex.split(command)
    except ValueError:
        return None
    if option := _HARMLESS_OPTION.get(program):
        rest = [word for word in words if not option.fullmatch(word)]
        return rest[0] if len(rest) == 1 else None
    return None


def is_local(command: str) -> bool:
    """One that can neither connect nor start another program."""
    return command.partition(" ")[0] in _LOCAL
