"""The banner and the status line."""

from collections.abc import Iterator
from pathlib import Path

from rich.text import Text

from perdure.cli.chat.event_printer import GAP
from perdure.cli.render import run_log
from perdure.cli.render.output import plain
from perdure.client.sessions import chat_contract
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.turn_views import SessionStatus, TurnView
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE

_CONTEXT_WARNING_SHARE = 0.7
_SHORTEST_NAME = 8


def banner(active: ActiveSession) -> Iterator[Text]:
    profile = active.client.settings.profile
    place = str(active.workspace)
    if active.workspace.is_relative_to(Path.home()):
        place = str("~" / active.workspace.relative_to(Path.home()))
    named = "" if profile == DEFAULT_PROFILE else f" ({profile})"
    yield Text.assemble(("Perdure", "bold"), named, " in ", plain(place))
    yield Text("/help lists commands. Ctrl-D leaves.", "dim")
    try:
        chat_contract.tools_of(active.client.settings, active.client.principal)
        if active.client.conversations.usable_model(active.model).scripted:
            yield Text(f"The model is {run_log.SCRIPTED}.", "yellow")
    except UsageError as error:
        yield from (GAP, plain(error, "yellow"))
    yield GAP


def line(
    model: str | None, session_status: SessionStatus | None, turn: TurnView | None, width: int
) -> Text:
    """The status line. If it is too long, the model's name is shortened first."""
    tokens, window = (
        (session_status.context_tokens, session_status.context_window)
        if session_status
        else (0, None)
    )
    share = tokens / window if window else 0
    context = _count(tokens) + (f"/{_count(window)}" if window else "")
    numbers = Text.assemble(
        (" · ", "dim"),
        (
            f"{'context' if width >= 60 else 'ctx'} {context}",
            "yellow" if share > _CONTEXT_WARNING_SHARE else "dim",
        ),
        (f" · {_spend(session_status, turn)}", "dim"),
    )
    room, name = max(width - len(numbers), _SHORTEST_NAME), model or "no model"
    if name.startswith("scripted/"):
        label = plain(f"scripted/{Path(name).name}", "yellow")
    else:
        label = plain(name if len(name) <= room else name.rpartition("/")[2], "dim")
    label.truncate(room, overflow="ellipsis")
    return Text.assemble(label, numbers)


def _spend(session_status: SessionStatus | None, turn: TurnView | None) -> str:
    if session_status is None:
        return "$0.00"
    usage = session_status.usage
    usd, unknown_usd = usage.usd, usage.unknown_usd
    for counted in session_status.open_turns:
        if turn and turn.id == counted.id:
            usd += max(turn.usage.usd - counted.usage.usd, 0)
            unknown_usd += max(turn.usage.unknown_usd - counted.usage.unknown_usd, 0)
    if not (session_status.is_priced or usd):
        more = f" (+ up to {_count(usage.unknown_tokens)})" if usage.unknown_tokens else ""
        return f"{_count(usage.input_tokens + usage.output_tokens)} tokens{more}"
    more = f" (+ up to {_dollars(unknown_usd)})" if unknown_usd else ""
    return "~" * usage.estimated + _dollars(usd) + more


def _dollars(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 1 else f"${usd:.2f}"


def _count(number: int) -> str:
    for size, unit in ((1_000_000, "M"), (1000, "k")):
        if number >= size:
            return f"{number / size:.{int(number < 10 * size)}f}".removesuffix(".0") + unit
    return str(number)
