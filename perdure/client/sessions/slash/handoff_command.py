"""The command /handoff."""

from perdure.client.sessions import handoff
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash.base import SlashCommand, SlashReply
from perdure.client.sessions.slash.markup import code, literal
from perdure.core.errors import UsageError
from perdure.core.ids import short

_TERMINAL = "terminal"
_PROFILE = "profile"
_HOW_TO_PAIR = "To pair a messenger, run `perdure setup`."


async def _handoff(active: ActiveSession, argument: str) -> SlashReply:
    if active.remote and active.remote.shared_in:
        raise UsageError("Others can read this chat, so /handoff is off.", "Write to me directly.")
    accounts = await handoff.accounts(active)
    match argument.split():
        case []:
            return SlashReply(await _choices(active))
        case [word, name] if word.lower() in (_PROFILE, "persona"):
            return await _to_profile(active, name)
        case [word] if word.lower() == _TERMINAL:
            return await _to_terminal(active)
        case [word] if pairing := accounts.get(word) or accounts.get(word.lower()):
            session = short(active.require_session())
            is_connected = await handoff.to_account(active, pairing)
            when = "" if is_connected else ", once that is connected"
            return SlashReply(
                f"This conversation goes on in {pairing.channel}{when}. "
                f"Here, the next message starts a new one. To take it back: `/resume {session}`"
            )
    raise UsageError(f"There is no `{argument[:80]}` to hand over to.", "/handoff lists them.")


async def _to_terminal(active: ActiveSession) -> SlashReply:
    if not active.remote:
        raise UsageError("This is the terminal.", "To take a conversation back, use /resume.")
    resume = f"{active.client.command_line} chat --resume {short(active.require_session())}"
    await handoff.to_terminal(active)
    return SlashReply(
        f"To go on in a terminal: {code(resume)}\n\nHere, the next message starts a new session."
    )


async def _to_profile(active: ActiveSession, name: str) -> SlashReply:
    before = active.client.settings.profile
    await handoff.to_profile(active, name)
    until = ", until `/new`" * bool(active.remote)
    return SlashReply(
        f"This conversation goes on in the profile {code(name)}, with its persona, model, tools "
        f"and budget{until}. To go back: `/handoff profile {before}`"
    )


async def _choices(active: ActiveSession) -> str:
    accounts = await handoff.accounts(active)
    lines = [
        *(f"- {code(f'/handoff {key}')} {literal(each.name)}" for key, each in accounts.items()),
        *[f"- `/handoff {_TERMINAL}`"] * bool(active.remote),
        *(f"- `/handoff {_PROFILE} {name}`" for name in _profiles(active)),
    ]
    listed = "\n".join(lines) or "There is no paired account or other profile to hand over to."
    return listed if accounts or active.remote else f"{listed}\n\n{_HOW_TO_PAIR}"


async def _options(active: ActiveSession, words: list[str]) -> dict[str, str]:
    if words:
        return dict.fromkeys(_profiles(active) if words == [_PROFILE] else (), "")
    accounts = await handoff.accounts(active)
    return {key: each.name for key, each in accounts.items()} | {_PROFILE: ""}


def _profiles(active: ActiveSession) -> list[str]:
    settings = active.client.settings
    may_change = not active.remote or active.remote.may_change_profile
    return [name for name in settings.profiles() if may_change and name != settings.profile]


COMMAND = SlashCommand(
    "handoff",
    "[SERVICE|terminal|profile NAME]",
    "Go on in a messenger, the terminal or another profile",
    _handoff,
    _options,
)
