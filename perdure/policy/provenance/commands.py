"""Whether a recorded command brought text from the network into the run."""

from perdure.core.messages import JsonObject
from perdure.tools.shell import network_use


def script_of(arguments: JsonObject) -> str:
    return str(arguments.get("command") or arguments.get("code") or "")


def brought_in_text(script: str, prepared: JsonObject, receipt: JsonObject) -> bool:
    """Whether its output may be a server's. What git and package managers print does not count."""
    if "hosts" not in receipt:
        return bool(prepared.get("reaches_outside")) and network_use.fetches(script)
    # Which hosts a background command will reach is not known yet.
    has_reached = prepared.get("reaches_outside") if "process" in receipt else receipt["hosts"]
    return bool(has_reached) and not network_use.only_installs(script)
