"""Slash commands in a chat service."""

import re
from collections.abc import Collection

from perdure.channels.chat import decisions
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.remote_user import RemoteUser
from perdure.client.sessions.slash import COMMANDS, SlashCommand, SlashCommands, SlashReply
from perdure.core.errors import UsageError
from perdure.gateway.chat import voice

_TYPED = re.compile(r"([/!])([a-z][\w-]{0,63})(?:@\w+)?(\s.*)?", re.IGNORECASE | re.DOTALL)
_AS_CODE = re.compile(r"`([^`]+)`")


async def _start(active: ActiveSession, _: str) -> SlashReply:
    return SlashReply("This account is paired. Write a message, or `/help` for the commands.")


_START = SlashCommand("start", "", "Check that the bot answers", _start)
_ALL = SlashCommands([*COMMANDS, voice.COMMAND, _START])
# A contract is a file for someone with a shell on this machine.
_CONFINED = SlashCommands(
    [*(each for each in COMMANDS if each.name != "contract"), voice.COMMAND, _START]
)
_NAMED = re.compile(
    r"(?ms)(^(`{3,})[^\n]*\n.*?^\2$)|"
    rf"(?<![^\s`])/(?=(?:{'|'.join(_ALL.commands)}|SKILL-NAME)\b(?!/))"
)
"""Matches a code block, such as a diff, which stays as it is, or else a command's slash."""


def registry_for(remote: RemoteUser) -> SlashCommands:
    return _CONFINED if remote.is_confined or remote.shared_in else _ALL


async def skills_for(text: str, active: ActiveSession) -> Collection[str]:
    """The skills that `line_of` needs to know for this text."""
    return await active.skills() if text.startswith(("!", "`")) and not line_of(text) else ()


def line_of(text: str, skills: Collection[str] = ()) -> str | None:
    """The text as a `/command` line, or None if it is no command, as `!important` is not."""
    # One that is copied from an answer may keep its formatting as code.
    copied = _AS_CODE.fullmatch(text.strip())
    known = {*_ALL.commands, *skills}
    typed = _TYPED.fullmatch(copied[1] if copied else text.strip())
    if not typed or ((copied or typed[1] == "!") and typed[2].lower() not in known):
        return None
    return "/start" if typed[2] == _START.name else f"/{typed[2]}{typed[3] or ''}"


def is_decision(text: str) -> bool:
    try:
        return decisions.from_text(text) is not None
    except UsageError:
        return False


def with_prefix(text: str, command_prefix: str) -> str:
    """The commands that a text names, as they are typed in this service."""
    return _NAMED.sub(lambda found: found[1] or command_prefix, text)
