"""Formats a run for a terminal."""

import json
import shlex
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain, groupby

from rich.console import Console
from rich.text import Text

from perdure.agent.clarify import CLARIFY
from perdure.channels.chat.quoting import visible
from perdure.cli.local_time import local
from perdure.cli.render.output import out, plain
from perdure.client.runs.audit_views import AddressView, RefusalView
from perdure.client.runs.events import (
    CheckEvent,
    NoteEvent,
    ReplyEvent,
    ResultEvent,
    RunEvent,
    SourceEvent,
)
from perdure.client.runs.views import ApprovalView, EffectView, RunView, UsageView
from perdure.core import choices
from perdure.core.changed_files import ChangedFiles
from perdure.core.ids import short
from perdure.core.labels import unknown_spend
from perdure.core.messages import JsonObject, Message
from perdure.core.states import EffectState, RunStatus, UndoState
from perdure.schedules.outcomes import repeats_summary

SCRIPTED = "scripted: replies are played from a file, and no model is called"
OUTSIDE = "What these did outside the workspace, as over the network, is not undone"

_MARKS = {True: ("✓", "green"), False: ("✗", "red"), None: ("·", "dim")}
_COLOURS = {
    RunStatus.SUCCEEDED: "green",
    RunStatus.FAILED: "red",
    RunStatus.CANCELLED: "red",
    RunStatus.WAITING: "yellow",
    EffectState.DONE: "green",
    EffectState.IN_DOUBT: "bold yellow",
    EffectState.AWAITING_APPROVAL: "yellow",
    EffectState.COMPENSATION_FAILED: "bold red",
    EffectState.DENIED: "red",
}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


def show(lines: Iterable[Text], console: Console = out) -> None:
    for each in lines:
        console.print(each)


def state(value: RunStatus | EffectState) -> Text:
    return Text(value.replace("_", " "), style=_COLOURS.get(value, ""))


def remarks(run: RunView) -> str:
    """For a list, whose row has the run's name and status already."""
    why = run.summary.removeprefix(f"{run.contract} ")
    if not (run.failure or run.status is RunStatus.WAITING):
        why = why.partition(": ")[2]
    marks = ["dry run" * run.dry_run, "scripted" * run.scripted, undo_words(run.undo)]
    return ", ".join(filter(None, [*marks, why]))


def undo_words(undo: UndoState | None) -> str:
    return (undo or "").replace("_", " ")


def moment(value: datetime) -> str:
    return f"{local(value):%Y-%m-%d %H:%M:%S}"


def line(ok: bool | None, label: str, detail: str | None = None) -> Text:
    mark, colour = _MARKS[ok]
    text = Text.assemble("  ", (mark, colour), " ", plain(label))
    if detail:
        first, _, rest = detail.strip().partition("\n")
        text += plain(f"  {first}", "dim")
        if rest and ok is False:
            text += plain("\n" + indented(rest.strip("\n"), 6), "dim")
    return text


def indented(text: str, depth: int) -> str:
    return "\n".join(" " * depth + each for each in text.split("\n"))


def heading(run: RunView) -> Iterator[Text]:
    dry = "  dry run: nothing is changed or delivered" if run.dry_run else ""
    yield Text.assemble((run.contract, "bold"), f"  run {short(run.id)}", (dry, "yellow"))
    if run.model:
        note = f"  ({SCRIPTED})" if run.scripted else ""
        yield Text.assemble(("Model   ", "dim"), plain(run.model), (note, "yellow"))
    for takeover in run.takeovers:
        yield Text.assemble(("        ", "dim"), plain(takeover))
    if run.ui_url:
        yield Text.assemble(("Web UI  ", "dim"), plain(run.ui_url))


def detached(run: RunView) -> Iterator[Text]:
    yield from heading(run)
    yield Text(f"To follow it: perdure runs watch {short(run.id)}")


def event_line(event: RunEvent) -> Text | None:
    match event:
        case SourceEvent():
            return line(event.ok, f"read {event.label}", event.text or f"{event.size:,} characters")
        case ReplyEvent() if event.text.strip() and event.calls:
            return plain(indented(event.text.strip(), 4), "italic")
        case ResultEvent():
            return Text("  " * event.depth) + line(event.ok, event.label, _result_text(event))
        case CheckEvent():
            return line(event.ok, f"verify {event.label}", event.text)
        case NoteEvent():
            return line(event.ok, event.text)
    return None


def _result_text(event: ResultEvent) -> str:
    """A failure that was cut short also shows its end, which is where a traceback has its cause."""
    if not (event.tail and event.text.endswith("…")):
        return event.text
    return f"{event.text}\n{event.tail}" if event.tail.startswith("…") else event.tail


def spend(usage: UsageView, budget: JsonObject) -> str:
    def against(used: int, field: str) -> str:
        cap = f" of {budget[field]:,}" if budget.get(field) is not None else ""
        noun = field.replace("_", " ")
        return f"{used:,}{cap} {noun.removesuffix('s') if used == 1 and not cap else noun}"

    about = "about " if usage.estimated else ""
    if not (usage.model_calls or usage.input_tokens):
        return against(usage.tool_calls, "tool_calls")
    parts = [
        against(usage.model_calls, "model_calls"),
        against(usage.tool_calls, "tool_calls"),
        about + against(usage.input_tokens + usage.output_tokens, "tokens"),
    ]
    if usage.usd or budget.get("usd"):
        cap = f" of ${budget['usd']:g}" if budget.get("usd") else ""
        parts.append(f"{about}${usage.usd:.4f}{cap}")
    parts.append(unknown_spend(usage.unknown_tokens, usage.unknown_usd))
    return " · ".join(filter(None, parts))


def ending(run: RunView) -> Iterator[Text]:
    if run.report:
        yield Text("\n") + plain(run.report)
    yield from changed_files(run.changed_files)
    outcome = state(run.status)
    outcome.stylize("bold")
    yield Text.assemble(
        "\n", outcome, (f"  {spend(run.usage, {} if run.items else run.budget)}", "dim")
    )
    is_said = repeats_summary(run.summary if run.failure else run.report or "", run.reason)
    if run.reason and not is_said:
        yield plain(indented(run.reason, 2))
    if run.branch:
        yield plain(f"  Its changes are on the branch {run.branch}.")
    for sent in run.delivery:
        ok = {"delivered": True, "pending": None}.get(sent.state, False)
        what = "" if sent.letter == "report" else f" ({sent.letter} notice)"
        yield line(ok, f"{sent.to}{what}: {sent.state.replace('_', ' ')}", sent.detail)
        if sent.effect and sent.state == "may_have_been_sent":
            again = f"perdure effects resolve {short(sent.effect)} --did-not-happen"
            yield plain(f"    If it did not arrive, to send it again: {again}", "dim")
    if run.failure:
        yield plain(run.summary, "bold red")
    elif run.status is RunStatus.WAITING or (run.status is RunStatus.SUCCEEDED and run.reason):
        yield plain(run.summary, "bold yellow")


def changed_files(changed: ChangedFiles | None) -> Iterator[Text]:
    if changed is None:
        return
    yield Text()
    if changed.files:
        yield Text(changed.title, "bold")
    for each in changed.files:
        yield plain(f"  {each.status:<9}", "dim") + plain(each.name) + plain(each.remark, "dim")
    if changed.more:
        yield Text(f"  {changed.more}", "dim")
    yield from (plain(note, "dim") for note in changed.notes)
    yield from (plain("warning: ", "yellow") + plain(text) for text in changed.warnings)


def undone(run: RunView) -> Iterator[Text]:
    if effects := [e for e in run.effects if e.state is EffectState.COMPENSATED]:
        yield Text("\nUndone", "bold")
        yield from chain.from_iterable(map(effect_lines, effects))


def remaining_effects(run: RunView) -> Iterator[Text]:
    """What a dry run would have done, or what a run that went wrong leaves behind."""
    if run.dry_run:
        listed = [e for e in run.effects if e.state is EffectState.DISCARDED and not e.repeat_of]
        yield Text("\nWould do" if listed else "\nIt would change nothing.", "bold")
        for effect in listed:
            yield plain(effect.tool)
            yield from argument_lines(effect.arguments)
    elif run.status.is_bad:
        done = {item.run for item in run.items if not item.status.is_bad}
        own = [e for e in run.effects if e.effect_class != "read" and not e.repeat_of]
        own = [e for e in own if e.run not in done]
        if left := [e for e in own if e.needs_undo or e.state.is_unsettled]:
            yield Text("\nNot undone", "bold")
            yield from chain.from_iterable(map(effect_lines, left))
        if outside := [e for e in own if e.reaches_outside and e.state is EffectState.COMPENSATED]:
            yield Text(f"\n{OUTSIDE}", "bold")
            yield from (line(None, effect.label) for effect in outside)


def whole(run: RunView) -> Iterator[Text]:
    yield from heading(run)
    yield Text.assemble(("Started ", "dim"), plain(f"{moment(run.created_at)}, {run.woke}"))
    if run.pruned_at:
        gone = f"{moment(run.pruned_at)}, with its transcript, report, evidence and ledger"
        yield Text.assemble(("Pruned  ", "dim"), gone)
    yield from argument_lines(run.inputs | ({} if run.item is None else {"item": run.item}))
    if run.items:
        yield Text("\nItems", "bold")
    for item in run.items:
        yield Text.assemble(f"  {short(item.run)}  ", state(item.status), "  ", plain(item.key))
    if run.effects:
        yield Text("\nEffects", "bold")
    for effect in run.effects:
        yield from effect_lines(effect, files=effect.state is not EffectState.DONE)
    yield from audit_lines(run.addresses, run.refusals)
    for number, checks in groupby(run.checks, lambda check: check.round):
        yield Text(f"\nVerifier, after repair {number}" if number else "\nVerifier", "bold")
        yield from (line(check.passed, check.check, check.evidence) for check in checks)
    yield from ending(run)
    if run.verdict:
        yield Text.assemble(("Verdict ", "dim"), plain(f"{run.verdict} by {run.verdict_by}"))
    if run.undo:
        yield Text.assemble(("Undo    ", "dim"), undo_words(run.undo))


def audit_lines(addresses: list[AddressView], refusals: list[RefusalView]) -> Iterator[Text]:
    def whose(view: AddressView | RefusalView) -> str:
        return "sub-agent: " if view.sub_agent else ""

    if addresses:
        yield Text("\nAddresses", "bold")
    for each in addresses:
        # A label such as `web_fetch URL` would only say the address again.
        by = each.by.partition(" ")[0] if "://" in each.by else each.by
        detail = f"{'refused, ' * each.refused}{whose(each)}{by}"
        yield line(False if each.refused else None, each.address, detail)
    if refusals:
        yield Text("\nRefused", "bold")
    yield from (line(False, whose(each) + each.call, each.reason) for each in refusals)


def transcript(messages: Iterable[Message]) -> Iterator[Text]:
    for message in messages:
        yield Text(message.role, "bold")
        if message.text:
            yield plain(indented(message.text, 2))
        for call in message.calls:
            yield plain(f"  {call.name}", "cyan")
            yield from (Text("  ") + each for each in argument_lines(call.arguments))


def effect_lines(effect: EffectView, *, files: bool = False) -> Iterator[Text]:
    yield Text.assemble(f"  {short(effect.id)}  ", state(effect.state), "  ", plain(effect.label))
    for remark in filter(None, (effect.reason, effect.duplicate)):
        yield plain(indented(remark, 12), "dim")
    for path, text in effect.files.items() if files else ():
        yield plain(f"{'':12}" + (f"wrote {path}:" if text else f"changed {path}"), "dim")
        if text:
            yield plain(indented(text.rstrip("\n"), 14))


def request(approval: ApprovalView) -> Iterator[Text]:
    """Everything that is being approved. Nothing is cut short."""
    if approval.tool == CLARIFY:
        yield plain(approval.arguments["question"], "bold yellow")
        yield from (plain(f"  {each}") for each in choices.listed(approval.arguments["choices"]))
        return
    yield Text.assemble(
        (f"{approval.tool} needs approval", "bold yellow"),
        plain(f" from {approval.approver}, by {moment(approval.expires_at)}"),
        (f"  ({approval.contract}, approval {short(approval.id)})", "dim"),
    )
    if approval.description:
        yield plain(indented(approval.description, 2))
    yield from argument_lines(approval.other_arguments)
    yield from _preview_lines(approval.preview, is_diff=approval.is_diff)
    yield from (plain(f"  {visible(' '.join(note.split()))}", "yellow") for note in approval.notes)


def _preview_lines(preview: str | None, *, is_diff: bool = False) -> Iterator[Text]:
    for each in visible(preview or "").splitlines():
        if is_diff:
            yield plain(f"  {each}", _DIFF_COLOURS.get(each[:1], ""))
        else:
            yield Text("  > ", "dim") + plain(each)


def argument_lines(arguments: JsonObject) -> Iterator[Text]:
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        label = name if name.isprintable() else json.dumps(name)
        # Indented, so that a value with line breaks cannot pose as further arguments.
        yield plain(f"  {label}: ", "dim") + plain(visible(text).replace("\n", "\n    │ "))


def doubt(effect: EffectView) -> Iterator[Text]:
    yield plain(f"{effect.label} is in doubt", "bold yellow") + f"  (effect {short(effect.id)})"
    yield from argument_lines(effect.arguments)
    yield from _preview_lines(effect.request)
    yield plain(f"  {effect.reason}")


def how_to_answer(approvals: list[ApprovalView], doubts: list[EffectView]) -> Iterator[Text]:
    for approval in approvals:
        who = "" if approval.may_answer else f"--as {shlex.quote(approval.approver)} "
        yield from request(approval)
        how = "answer {} TEXT" if approval.tool == CLARIFY else "approve {}"
        yield plain(f"To answer: perdure {who}{how.format(short(approval.id))}  (or deny)")
    for effect in doubts:
        yield from doubt(effect)
        yield Text(
            f"Find out, then: perdure effects resolve {short(effect.id)} --happened"
            "  (or --did-not-happen)"
        )
