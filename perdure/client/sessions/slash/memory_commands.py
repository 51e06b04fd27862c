"""The commands /memory and /skills."""

from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash.base import SlashCommand, SlashReply
from perdure.client.sessions.slash.markup import code, literal
from perdure.core.errors import UsageError
from perdure.core.ids import short
from perdure.core.labels import one_line

_HEADINGS = {"memory": "About the work", "user": "About you"}


def _require_access(active: ActiveSession, tool: str, command: str) -> None:
    if active.remote and active.remote.shared_in:
        raise UsageError(
            f"Others can read this chat, so {command} is off.", "Write to me directly."
        )
    if active.remote and tool not in active.conversations.tools():
        raise UsageError(f"{command} is not open to this account.")


async def _memory(active: ActiveSession, argument: str) -> SlashReply:
    _require_access(active, "memory", "/memory")
    memory = active.client.memory
    match argument.split(maxsplit=1):
        case [] | ["list"]:
            return SlashReply(
                await _notes(active) or "There are no notes. To add one: `/memory add TEXT`"
            )
        case ["add", text]:
            note = await memory.add(text)
            return SlashReply(f"Noted as `{short(note.id)}`. New sessions start with it.")
        case ["delete", prefixes]:
            gone = await memory.delete(*prefixes.split())
            return SlashReply("\n".join(f"Deleted: {literal(note.text)}" for note in gone))
    fix = "Write it as: /memory add TEXT, or /memory delete ID"
    raise UsageError("/memory lists the notes, adds one or deletes one.", fix)


async def _notes(active: ActiveSession) -> str:
    notes, sections = await active.client.memory.all(), []
    for target, heading in _HEADINGS.items():
        if lines := [f"- `{short(n.id)}` {literal(n.text)}" for n in notes if n.target == target]:
            sections.append("\n".join([f"**{heading}**", *lines]))
    return "\n\n".join(sections)


async def _memory_options(active: ActiveSession, words: list[str]) -> dict[str, str]:
    if words[:1] == ["delete"]:
        return {short(note.id): one_line(note.text) for note in await active.client.memory.all()}
    return {} if words else {"add": "", "delete": ""}


async def _skills(active: ActiveSession, name: str) -> SlashReply:
    _require_access(active, "skill_view", "/skills")
    if name:
        skill = await active.client.skills.show(name, workspace=active.workspace)
        return SlashReply(f"{code(skill.name)} in {code(skill.folder)}\n\n{skill.text}")
    lines = [
        f"- {code(skill.name)} "
        + literal(f"cannot be used: {skill.problem}" if skill.problem else skill.description)
        for skill in await active.client.skills.list(active.workspace)
    ]
    return SlashReply("\n".join(lines) or "There are no skills. See `perdure skills install`.")


async def _skill_options(active: ActiveSession, words: list[str]) -> dict[str, str]:
    skills = [] if words else await active.client.skills.list(active.workspace)
    return {skill.name: one_line(skill.description) for skill in skills if not skill.problem}


COMMANDS = (
    SlashCommand("skills", "[NAME]", "List skills, or show one", _skills, _skill_options),
    SlashCommand(
        "memory", "[add TEXT|delete ID]", "List or change notes", _memory, _memory_options
    ),
)
