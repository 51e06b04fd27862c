"""Commands that show what the agent did and why, and that run a command or a skill."""

from dataclasses import replace

from perdure.channels.chat.quoting import block
from perdure.client.sessions import reasoning
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.changes import SessionChanges, diff_lines
from perdure.client.sessions.slash.base import SlashCommand, SlashReply
from perdure.client.sessions.slash.markup import code, literal
from perdure.core.errors import UsageError
from perdure.core.labels import one_line
from perdure.sessions import user_calls

_LONGEST = 200_000
_LONGEST_IN_A_CHAT = 10_000


def _limit(active: ActiveSession) -> int:
    return _LONGEST_IN_A_CHAT if active.remote else _LONGEST


async def _diff(active: ActiveSession, path: str) -> SlashReply:
    if active.remote and "read_file" not in active.conversations.tools():
        raise UsageError("/diff is not open to this account.")
    changes = await SessionChanges(active.client).of_session(active.require_session())
    wanted = path.removeprefix("./").rstrip("/")
    files = [file for file in changes.files if not path or f"{file.path}/".startswith(f"{wanted}/")]
    text, notes = "\n".join(diff_lines(files)), [*map(literal, changes.notes)]
    if not files:
        nothing = f"nothing at {code(one_line(path))}" if path else "no file"
        return SlashReply("\n\n".join([f"This session has changed {nothing}.", *notes]))
    if len(text) > (limit := _limit(active)):
        headings = diff_lines(replace(file, patch=None) for file in files)
        text = (text if len(files) == 1 else "\n".join(headings))[:limit]
        way_out = "This is its start." if len(files) == 1 else "For one file: `/diff PATH`"
        notes.append(f"The diff has over {limit:,} characters. {way_out}")
    return SlashReply("\n\n".join([block(text, "diff"), *notes]))


async def _reasoning(active: ActiveSession, _: str) -> SlashReply:
    text = await active.client.store.read(reasoning.of_last_turn, active.require_session())
    if not text:
        return SlashReply("The model sent no readable reasoning in the last turn.")
    limit = _limit(active)
    cut = f"These are its last {limit:,} characters.\n\n" * (len(text) > limit)
    return SlashReply(cut + block(text[-limit:]))


async def _shell(active: ActiveSession, command: str) -> SlashReply:
    if not await active.may_use(user_calls.COMMAND):
        raise UsageError("The `terminal` tool is off here, so no command runs.", "See /tools.")
    if active.client.settings.masker().text(command) != command:
        cause = "The command holds a secret or an invalid character, and cannot be stored."
        raise UsageError(cause, "Take that out of it.")
    await active.send(f"!{command}", inputs={user_calls.COMMAND: command})
    return SlashReply()


SHELL = SlashCommand(
    "shell", "COMMAND", "Run it, and let the model see the output", _shell, sends_message=True
)
REASONING = SlashCommand("reasoning", "", "Show the model's reasoning in the last turn", _reasoning)
COMMANDS = (
    SlashCommand("diff", "[PATH]", "Show what this session has changed in files", _diff),
    REASONING,
    SHELL,
)
