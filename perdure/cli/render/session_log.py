"""Formats a stored session for a terminal."""

from collections.abc import Iterator
from itertools import groupby

from rich.text import Text

from perdure.cli.render import run_log
from perdure.cli.render.output import plain
from perdure.client.sessions.export import compression_summary, placeholder, speaker
from perdure.client.sessions.views import MessageView, SessionDetail, SessionView
from perdure.core import messages
from perdure.core.ids import short
from perdure.core.labels import call_label, cost_cell, one_line
from perdure.store.search import SessionMatch


def row(session: SessionView) -> tuple[object, ...]:
    state = "half deleted" if session.is_deleted else "open" if session.is_open else ""
    return (
        short(session.id),
        run_log.moment(session.updated_at)[:-3],
        session.turns,
        session.model or "",
        cost_cell(session.usage.usd, session.usage.unknown_usd),
        Text.assemble((f"({state}) " if state else "", "yellow"), plain(session.title)),
    )


def hit_lines(hit: SessionMatch) -> Iterator[Text]:
    where = (
        f"{run_log.moment(hit.at)[:-3]}  step {hit.step}, {hit.role}{' (undone)' * hit.is_undone}"
    )
    title = plain(one_line(hit.title, 40), "dim")
    yield Text.assemble((short(hit.session), "bold"), (f"  {where}  ", "dim"), title)
    yield plain(f"  {hit.excerpt}")


def whole(record: SessionDetail) -> Iterator[Text]:
    yield plain(record.title or "Untitled", "bold")
    began = f"begun {run_log.moment(record.created_at)} in {record.workspace}"
    yield plain(f"Session {record.id}, {began}", "dim")
    yield plain(" · ".join(filter(None, [record.model, run_log.spend(record.usage, {})])), "dim")
    if record.branched_from:
        yield Text(f"Branched from {short(record.branched_from)}", "dim")
    for name, group in groupby(record.messages, _heading):
        said = list(group)
        yield Text.assemble("\n", (name, "bold"), (f"  step {said[0].step}", "dim"))
        for message in said:
            yield from _body(message)
    for message in record.unheard:
        yield Text("\nuser (not seen by the model)", "bold")
        yield from _body(message)
    yield from run_log.audit_lines(record.addresses, record.refusals)
    if record.is_open:
        yield Text("\nA turn is open.", "yellow")
    for compression in record.compressions:
        yield plain(f"\n{compression_summary(compression)}", "bold")
        yield from (
            plain(run_log.indented(text, 2))
            for text in (compression.summary, compression.facts)
            if text
        )


def _heading(message: MessageView) -> str:
    """A result is shown under the reply that asked for it."""
    return speaker(message).replace("tool", "assistant")


def _body(message: MessageView) -> Iterator[Text]:
    style = "dim" if message.is_undone or message.is_aside else ""
    for part in message.parts:
        match part:
            case messages.Text() if part.text.strip():
                yield plain(run_log.indented(part.text.strip("\n"), 2), style)
            case messages.Image():
                yield plain(f"  {placeholder(part)}", "dim")
            case messages.ToolCall():
                yield plain(f"  → {call_label(part.name, part.arguments)}", "cyan")
            case messages.ToolResult():
                yield run_log.line(not part.is_error, "", one_line(part.text, 160))
