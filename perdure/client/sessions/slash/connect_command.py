"""The command /connect, which finishes a sign-in from a phone."""

import re

from perdure.client.access.connections import Connections
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash.base import SlashCommand, SlashReply
from perdure.client.sessions.slash.markup import code
from perdure.core.errors import UsageError


async def _connect(active: ActiveSession, argument: str) -> SlashReply:
    if active.remote and not active.remote.pairing.may_sign_in:
        raise UsageError(
            "This account has limited tools, so it cannot sign the owner in.",
            "Send it from an account that has all tools, or run `perdure connect`.",
        )
    # A chat service may have turned the address into a link of its own markup.
    address = re.search(r"https?://[^\s<>|`)\]]+", argument)
    connected = await Connections(active.client).finish(address[0] if address else argument)
    return SlashReply(f"{code(connected.name)} is connected.")


COMMAND = SlashCommand("connect", "ADDRESS", "Finish a sign-in with its last address", _connect)
