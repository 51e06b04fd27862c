"""Commands that choose the session, set it up, and show its status."""

from perdure import service
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash import model_command
from perdure.client.sessions.slash.base import SlashCommand, SlashReply
from perdure.client.sessions.slash.markup import code, facts, literal
from perdure.client.sessions.turn_views import SessionStatus
from perdure.core.errors import UsageError
from perdure.core.ids import short
from perdure.core.labels import unknown_spend
from perdure.core.states import RunStatus

_LISTED = 15


async def _new(active: ActiveSession, _: str) -> SlashReply:
    left = active.session
    active.leave()
    back = f" To go back: `/resume {short(left)}`" if left else ""
    return SlashReply(f"This is a new session.{back}")


async def _resume(active: ActiveSession, prefix: str) -> SlashReply:
    if prefix:
        await active.join(prefix)
        return SlashReply(
            f"This is session `{short(active.require_session())}` again." * bool(active.remote)
        )
    lines = [f"- `{key}` {literal(about)}" for key, about in (await _sessions(active, [])).items()]
    if not lines:
        return SlashReply("There is no other session.")
    return SlashReply("\n".join([*lines, "", "To go on with one: `/resume ID`"]))


async def _sessions(active: ActiveSession, words: list[str]) -> dict[str, str]:
    found = [] if words else await active.client.sessions.newest(_LISTED)
    if active.remote:
        here = await active.conversations.resumable(_LISTED)
        return {short(each.id): each.title for each in here if each.id != active.session}
    local = active.client.settings.config().local
    return {
        short(each.id): f"{local(each.updated_at):%b %d %H:%M} · {each.title}"
        + " (under way)" * each.is_open
        for each in found
        if each.id != active.session and not each.is_deleted
    }


async def _branch(active: ActiveSession, _: str) -> SlashReply:
    origin = active.require_session()
    await active.join(await active.conversations.branch(origin))
    return SlashReply(
        f"This is a branch, with the same history and the same files. "
        f"To go back: `/resume {short(origin)}`"
    )


async def _tools(active: ActiveSession, argument: str) -> SlashReply:
    verb, *names = argument.replace(",", " ").split() or ["list"]
    if verb == "list" and not names:
        tools = await active.tools()
        on, off = ([code(n) for n in tools if tools[n] is wanted] for wanted in (True, False))
        return SlashReply(facts({"On": ", ".join(on) or "none", "Off": ", ".join(off)}))
    if verb not in ("on", "off") or not names:
        raise UsageError("/tools lists them, or switches some.", "Write it as: /tools off terminal")
    for name in names:  # One that is misspelt must not leave the change half made.
        active.conversations.tools_named(name)
    switched = {tool for name in names for tool in await active.switch_tool(name, on=verb == "on")}
    return SlashReply(f"From the next message on, {verb}: {', '.join(map(code, sorted(switched)))}")


async def _tool_options(active: ActiveSession, words: list[str]) -> dict[str, str]:
    if not words:
        return {"on": "", "off": ""}
    return {
        name: "" for name, is_on in (await active.tools()).items() if is_on != (words[0] == "on")
    }


async def _usage(active: ActiveSession, _: str) -> SlashReply:
    if not (session_status := await active.session_status()):
        return SlashReply("Nothing has been spent in this session.")
    usage = session_status.usage
    about = "about " if usage.estimated else ""
    spent = f"{about}${usage.usd:.4f}"
    rows = {
        "Spent": spent
        if session_status.is_priced
        else f"{spent}, without this model: it has no price",
        "Tokens": f"{about}{usage.input_tokens:,} in, {usage.output_tokens:,} out",
        "Unknown": unknown_spend(usage.unknown_tokens, usage.unknown_usd),
        "Calls": f"{usage.model_calls:,} to the model, {usage.tool_calls:,} to tools",
        "Context": _context(session_status),
    }
    return SlashReply(facts(rows))


async def _status(active: ActiveSession, _: str) -> SlashReply:
    session_status, settings = await active.session_status(), active.client.settings
    model = session_status.model if session_status else active.model or settings.config().model
    found = service.status(settings)
    rows = {
        "Session": f"`{short(session_status.session)}` {literal(session_status.title)}"
        if session_status
        else "new",
        "Turn": _turns(session_status) if session_status else "",
        "Model": model_command.labelled(model) if model else "none is set",
        "Context": _context(session_status) if session_status else "",
        "Workspace": code(active.workspace),
        "Profile": f"{code(settings.profile)}, as {code(active.client.principal)}",
        "Service": "running" if found.running else "not running",
        "Web UI": code(found.temporal.ui_url) if found.temporal.ui_url else "",
    }
    if active.remote and (active.remote.is_confined or active.remote.shared_in):
        del rows["Workspace"], rows["Web UI"]
    return SlashReply(facts(rows))


def _turns(session_status: SessionStatus) -> str:
    if not session_status.open_turns:
        return "none is under way"
    first, *queued = session_status.open_turns
    state = "waiting for an answer" if first.status is RunStatus.WAITING else "under way"
    return state + (f", and {len(queued)} queued" if queued else "")


def _context(session_status: SessionStatus) -> str:
    window = session_status.context_window
    return f"about {session_status.context_tokens:,}{f' of {window:,}' if window else ''} tokens"


COMMANDS = (
    SlashCommand("new", "", "Start a new session", _new),
    SlashCommand("clear", "", "Start a new session, on an empty screen in a terminal", _new),
    SlashCommand("resume", "[ID]", "List sessions, or go on with one", _resume, _sessions),
    SlashCommand("branch", "", "Go on in a copy of this session", _branch),
    model_command.COMMAND,
    SlashCommand("tools", "[on|off NAME…]", "List or switch tools", _tools, _tool_options),
    SlashCommand("usage", "", "Show tokens and spend", _usage),
    SlashCommand("status", "", "Show how the session stands", _status),
)
