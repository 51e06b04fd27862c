"""What a command is, and how a line of text finds one."""

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash.markup import code
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.ids import RunId
from perdure.sessions import user_calls

_LINE = re.compile(r"/([\w-]{0,64})(?:\s+(.*))?", re.DOTALL)


@dataclass(frozen=True)
class SlashReply:
    text: str = ""
    """Markdown. It is empty if the command started a turn, which has its own reply."""
    later: Callable[[], Awaitable["SlashReply"]] | None = None
    """Waits for a further reply. The interface takes other messages meanwhile."""
    after: RunId | None = None
    """A turn whose end is shown before the reply from `later`."""


@dataclass(frozen=True)
class SlashCommand:
    name: str
    arguments: str
    """As shown in help. A part in brackets is optional."""
    help: str
    run: Callable[[ActiveSession, str], Awaitable[SlashReply]]
    options: Callable[[ActiveSession, list[str]], Awaitable[Mapping[str, str]]] | None = None
    """What may follow the given words, each with a description."""
    sends_message: bool = False
    """It sends a message in the person's name."""

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.arguments}".strip()


class SlashCommands:
    def __init__(self, commands: Iterable[SlashCommand]) -> None:
        helping = SlashCommand("help", "", "List the commands", self._help)
        self.commands = {each.name: each for each in (*commands, helping)}

    def is_command(self, line: str) -> bool:
        """`/etc/hosts` starts a message, and so does `/tmp`."""
        if not (found := _LINE.fullmatch(line.strip())):
            return False
        name = found[1].lower() or "help"
        return name in self.commands or not os.path.lexists(f"/{found[1]}")

    async def parse(self, active: ActiveSession, line: str) -> tuple[SlashCommand, str]:
        """The command, which may be a skill, and its argument. Raises UsageError."""
        found = _LINE.fullmatch(line.strip())
        name, argument = (found[1].lower() or "help", found[2] or "") if found else (line[:80], "")
        if not (command := self.commands.get(name)):
            skills = await active.skills()
            # Telegram ends a command at a hyphen, so an underscore may stand for one.
            if (skill := name.replace("_", "-")) in skills:
                use = partial(_use_skill, skill)
                return SlashCommand(skill, "[TEXT]", skills[skill], use, None, True), argument
            close = did_you_mean(f"/{name}", [f"/{known}" for known in (*self.commands, *skills)])
            raise UsageError(f"There is no command /{name}.", close or "/help lists them.")
        if argument and not command.arguments and name != "help":
            raise UsageError(f"/{name} takes nothing after it.", "Send it alone.")
        if not argument and command.arguments[:1].isalpha():
            raise UsageError(f"/{name} needs more.", f"Write it as: {command.usage}")
        return command, argument

    async def run(self, active: ActiveSession, line: str) -> SlashReply:
        command, argument = await self.parse(active, line)
        return await command.run(active, argument)

    async def _help(self, active: ActiveSession, argument: str) -> SlashReply:
        named = self.commands.get(argument.removeprefix("/"))
        listed = [named] if named else self.commands.values()
        lines = [f"- {code(each.usage)} {each.help}" for each in listed]
        skills = [] if named else ["- `/SKILL-NAME [TEXT]` Use that skill"]
        return SlashReply("\n".join([*lines, *skills]))


async def _use_skill(name: str, active: ActiveSession, text: str) -> SlashReply:
    inputs = {user_calls.SKILL: name, **await active.files_in(text)}
    await active.send(f"/{name} {text}".strip(), inputs=inputs)
    return SlashReply()
