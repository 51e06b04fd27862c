"""Commands that choose the session, set it up, and say how it stands."""

from perdure import service
from perdure.client.seat import Seat
from perdure.client.slash.markup import code, facts, literal
from perdure.client.slash.registry import Answer, Command
from perdure.client.turn_views import Standing
from perdure.core.errors import UsageError
from perdure.core.ids import short
from perdure.core.labels import unknown_spend
from perdure.core.states import RunStatus

_LISTED = 15
_PROFILES_MODEL = "default"


async def _new(seat: Seat, _: str) -> Answer:
    left = seat.session
    seat.leave()
    back = f" To go back: `/resume {short(left)}`" if left else ""
    return Answer(f"This is a new session.{back}")


async def _resume(seat: Seat, prefix: str) -> Answer:
    if prefix:
        await seat.join(prefix)
        return Answer(
            f"This is session `{short(seat.require_session())}` again." * bool(seat.remote)
        )
    lines = [f"- `{key}` {literal(about)}" for key, about in (await _sessions(seat, [])).items()]
    if not lines:
        return Answer("There is no other session.")
    return Answer("\n".join([*lines, "", "To go on with one: `/resume ID`"]))


async def _sessions(seat: Seat, words: list[str]) -> dict[str, str]:
    found = [] if words else await seat.client.sessions.newest(_LISTED)
    if seat.remote:
        here = await seat.talk.resumable(_LISTED)
        return {short(each.id): each.title for each in here if each.id != seat.session}
    return {
        short(each.id): f"{each.updated_at.astimezone():%b %d %H:%M} · {each.title}"
        + " (under way)" * each.is_open
        for each in found
        if each.id != seat.session and not each.is_deleted
    }


async def _branch(seat: Seat, _: str) -> Answer:
    origin = seat.require_session()
    await seat.join(await seat.talk.branch(origin))
    return Answer(
        f"This is a branch, with the same history and the same files. "
        f"To go back: `/resume {short(origin)}`"
    )


async def _model(seat: Seat, name: str) -> Answer:
    if name:
        chosen = await seat.choose_model(None if name == _PROFILES_MODEL else name)
        return Answer(f"From the next message on, the model is {_labelled(chosen)}.")
    standing = await seat.standing()
    model = seat.talk.usable_model(standing.model if standing else seat.model)
    return Answer(f"The model is {_labelled(model.name)}. To change it: `/model PROVIDER/MODEL`")


async def _models(seat: Seat, words: list[str]) -> dict[str, str]:
    config = seat.client.settings.config()
    known = filter(None, [config.model, seat.model, config.compression.model, *config.models])
    return {} if words else dict.fromkeys(known, "") | {_PROFILES_MODEL: "the profile's"}


def _labelled(model: str) -> str:
    return code(model) + (" (scripted: no model is called)" * model.startswith("scripted/"))


async def _tools(seat: Seat, argument: str) -> Answer:
    verb, *names = argument.replace(",", " ").split() or ["list"]
    if verb == "list" and not names:
        tools = await seat.tools()
        on, off = ([code(n) for n in tools if tools[n] is wanted] for wanted in (True, False))
        return Answer(facts({"On": ", ".join(on) or "none", "Off": ", ".join(off)}))
    if verb not in ("on", "off") or not names:
        raise UsageError("/tools lists them, or switches some.", "Write it as: /tools off terminal")
    for name in names:  # One that is misspelt must not leave the change half made.
        seat.talk.tools_named(name)
    switched = {tool for name in names for tool in await seat.switch_tool(name, on=verb == "on")}
    return Answer(f"From the next message on, {verb}: {', '.join(map(code, sorted(switched)))}")


async def _tool_options(seat: Seat, words: list[str]) -> dict[str, str]:
    if not words:
        return {"on": "", "off": ""}
    return {name: "" for name, is_on in (await seat.tools()).items() if is_on != (words[0] == "on")}


async def _usage(seat: Seat, _: str) -> Answer:
    if not (standing := await seat.standing()):
        return Answer("Nothing has been spent in this session.")
    usage = standing.usage
    about = "about " if usage.estimated else ""
    spent = f"{about}${usage.usd:.4f}"
    told = {
        "Spent": spent if standing.is_priced else f"{spent}, without this model: it has no price",
        "Tokens": f"{about}{usage.input_tokens:,} in, {usage.output_tokens:,} out",
        "Unknown": unknown_spend(usage.unknown_tokens, usage.unknown_usd),
        "Calls": f"{usage.model_calls:,} to the model, {usage.tool_calls:,} to tools",
        "Context": _context(standing),
    }
    return Answer(facts(told))


async def _status(seat: Seat, _: str) -> Answer:
    standing, settings = await seat.standing(), seat.client.settings
    model = standing.model if standing else seat.model or settings.config().model
    found = service.status(settings)
    told = {
        "Session": f"`{short(standing.session)}` {literal(standing.title)}" if standing else "new",
        "Turn": _turns(standing) if standing else "",
        "Model": _labelled(model) if model else "none is set",
        "Context": _context(standing) if standing else "",
        "Workspace": code(seat.workspace),
        "Profile": f"{code(settings.profile)}, as {code(seat.client.principal)}",
        "Service": "running" if found.running else "not running",
        "Web UI": code(found.temporal.ui_url) if found.temporal.ui_url else "",
    }
    if seat.remote and (seat.remote.is_confined or seat.remote.shared_in):
        del told["Workspace"], told["Web UI"]
    return Answer(facts(told))


def _turns(standing: Standing) -> str:
    if not standing.open_turns:
        return "none is under way"
    first, *queued = standing.open_turns
    state = "waiting for an answer" if first.status is RunStatus.WAITING else "under way"
    return state + (f", and {len(queued)} queued" if queued else "")


def _context(standing: Standing) -> str:
    window = standing.context_window
    return f"about {standing.context_tokens:,}{f' of {window:,}' if window else ''} tokens"


COMMANDS = (
    Command("new", "", "Start a new session", _new),
    Command("resume", "[ID]", "List sessions, or go on with one", _resume, _sessions),
    Command("branch", "", "Go on in a copy of this session", _branch),
    Command("model", "[NAME]", "Show or change the model", _model, _models),
    Command("tools", "[on|off NAME…]", "List or switch tools", _tools, _tool_options),
    Command("usage", "", "Show tokens and spend", _usage),
    Command("status", "", "Show how the session stands", _status),
)
