"""Writes notifications for consumers. A topic names the kind, and for a wait also which wait."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import replace
from urllib.parse import quote

from sqlmodel import Session

from perdure.channels import Notification, NotificationKind
from perdure.channels.chat import decisions, quoting
from perdure.channels.chat.outbound import Button
from perdure.contracts.model import Contract
from perdure.core import choices
from perdure.core.ids import OWNER, EffectId, RunId, short
from perdure.core.messages import JsonObject
from perdure.core.states import EffectRole, EffectState
from perdure.effects import branches, delivery, incomplete_runs, rulings, undo_status
from perdure.effects.approval_view import approval_view
from perdure.schedules import outcomes
from perdure.store import connections, effects, events, heartbeats, runs
from perdure.store.tables import ApprovalRow, EffectRow, RunRow, ScheduleRow
from perdure.store.tables.connections import ConnectionRow
from perdure.tools.tool_names import CLARIFY, built_ins

_WAITS = {
    EffectState.AWAITING_APPROVAL: NotificationKind.APPROVAL,
    EffectState.IN_DOUBT: NotificationKind.IN_DOUBT,
}
_LONGEST_CALL = 3000


def topic_of(waiting: EffectRow) -> str | None:
    kind = _WAITS.get(waiting.state)
    return kind and delivery.topic_of_wait(kind, waiting)


def topic_of_absence(host: heartbeats.HostStatus) -> str:
    return (
        f"{NotificationKind.HOST_OFFLINE}/{host.last_seen.timestamp() if host.last_seen else 0:.0f}"
    )


def topic_of_link(row: ConnectionRow) -> str:
    made = row.link_made_at.timestamp() if row.link_made_at else 0
    return f"{NotificationKind.SIGN_IN}/{row.name}/{made:.3f}"


def about_a_sign_in(row: ConnectionRow) -> tuple[str, str]:
    """Says what has lapsed and how to sign in: as text, and as Markdown for a chat."""
    who = f"--as {shlex.quote(row.principal)} " * (row.principal != OWNER)
    command = f"perdure {who}connect {row.name}"
    why = f"The connection {row.name} needs a sign-in: {row.problem}. Runs wait until then."
    if not row.link:
        return f"{why}\n\nRun: {command}", f"{quoting.words(why)}\n\nRun `{command}`."
    rest = (
        "If it ends at a page that does not load, copy that page's address. Send "
        f"`/connect ADDRESS` to Perdure in a chat, or run `{command} 'ADDRESS'`."
    )
    link = quote(row.link, safe="%/:?&=+,;@")
    return (
        f"{why} Sign in here:\n\n{row.link}\n\n{rest}",
        f"{quoting.words(why)}\n\n[Sign in]({link})\n\n{rest}",
    )


def build(db: Session, run_id: RunId, topic: str, link: str | None = None) -> Notification | None:
    """Builds the notification for a topic. Returns None if it is about a wait that is over."""
    run = runs.get(db, run_id)
    name, *about = topic.split("/")
    kind = NotificationKind(name)
    blank = Notification(
        run.id, run.contract, run.contract, "", kind, link, run.created_at, run.principal
    )
    buttons: tuple[Button, ...]
    if kind is NotificationKind.HOST_OFFLINE:
        host = heartbeats.host(db, runs.host_of(db, run.version_id))
        if host.workers or topic_of_absence(host) != topic:
            return None
        subject = f"{run.contract} waits for its host"
        body = f"{host.absence} Its work goes on when a worker starts there, and nowhere else."
        in_chat, buttons = quoting.words(body), ()
    elif kind is NotificationKind.SIGN_IN:
        row = connections.get(db, run.principal, about[0])
        if row is None or topic_of_link(row) != topic:
            return None
        subject, buttons = f"{run.contract} waits for a sign-in to {row.name}", ()
        body, in_chat = about_a_sign_in(row)
    elif about:
        effect = effects.get(db, EffectId(about[0]))
        if effect is None or topic_of(effect) != topic:
            return None
        subject, body = _about_a_wait(db, run, effect)
        in_chat, buttons = wait_in_chat(db, effect)
    elif kind is NotificationKind.REPORT and _is_reminder(db, run):
        markdown = _headed("Reminder", run.report or "")
        return replace(blank, subject="Reminder", text=run.report or "", markdown=markdown)
    elif kind is NotificationKind.REPORT:
        report, changed = run.report or "", events.changed_files(db, run.id)
        blank = replace(
            blank,
            branch=branches.name_of(db, run.id),
            incomplete=incomplete_runs.beside_report(run),
        )
        parts = (
            report,
            "\n".join(map(quoting.words, blank.incomplete.splitlines())),
            blank.about_branch,
        )
        headed = _headed(run.contract, "\n\n".join(filter(None, parts)))
        markdown = quoting.with_changed_files(headed, changed)
        buttons = decisions.on_report(run.id)
        return replace(
            blank, text=report, markdown=markdown, buttons=buttons, changed_files=changed
        )
    else:
        subject, body = _about_the_end(db, run, kind)
        in_chat, buttons = "\n".join(map(quoting.words, body.splitlines())), ()
    changed = events.changed_files(db, run.id) if kind is NotificationKind.FAILED else None
    text = f"{subject}.\n\n{body}"
    markdown = quoting.with_changed_files(_headed(subject, in_chat), changed)
    return replace(
        blank, subject=subject, text=text, markdown=markdown, buttons=buttons, changed_files=changed
    )


def wait_in_chat(db: Session, effect: EffectRow) -> tuple[str, tuple[Button, ...]]:
    """All that a person needs to decide, as Markdown. What a model wrote is inside code blocks."""
    if effect.state is EffectState.IN_DOUBT:
        call = quoting.call(effect.arguments, effect.prepared.get("request"))
        why = quoting.words(effect.reason or "")
        who = quoting.words(f"It waits for {' or '.join(rulings.who_may_rule(db, effect))}.")
        return f"{call}\n\n{why}\n\n{who} Find out, then say which.", decisions.on_doubt(effect.id)
    approval = db.get_one(ApprovalRow, effect.approval_id)
    deadline = f"Answer by {approval.expires_at:%Y-%m-%d %H:%M} UTC."
    if effect.tool == CLARIFY:
        offered = choices.listed(effect.arguments["choices"])
        question = quoting.block("\n".join([effect.arguments["question"], *offered]))
        return f"{question}\n\n{deadline}", decisions.on_question(approval.id)
    call = approval_view(db, approval, effect, approval.approver, built_ins()).markdown()
    return f"{call}\n\n{deadline}", decisions.on_approval(approval.id)


def _is_reminder(db: Session, run: RunRow) -> bool:
    return Contract.model_validate(runs.with_version(db, run.id)[1].body).is_reminder


def _headed(subject: str, markdown: str) -> str:
    return f"**{quoting.words(subject)}**\n\n{markdown}"


def _about_the_end(db: Session, run: RunRow, kind: NotificationKind) -> tuple[str, str]:
    more = f"For more: perdure runs show {short(run.id)}"
    if kind is NotificationKind.RECOVERED:
        return f"{run.contract} works again", more
    if kind is NotificationKind.MISSED:
        return "Scheduled runs were missed while Perdure was down", run.reason or more
    if kind is NotificationKind.PAUSED:
        why = (
            db.get_one(ScheduleRow, (run.principal, run.contract)).paused or "It has resumed since."
        )
        return (
            f"{run.contract} is paused",
            f"{why}\n\nTo go on: perdure schedules resume {run.contract}",
        )
    if run.report:  # Only a run with items has one although it failed.
        return f"{run.contract} failed", f"{run.report}\n\n{more}"
    now = undo_status.status(db, run.id)
    calls = {str(effect.id) for effect in effects.of_run(db, run.id, role=EffectRole.CALL)}
    left = [item for item in (*now.failed, *now.cannot_undo) if item.id in calls]
    lines = [
        f"Effects undone: {len(now.undone)}. Not undone: {len(left)}.",
        *undo_status.lines("Not undone", left),
        *undo_status.lines("Not known", now.outside),
    ]
    ledger = (
        "\n".join(lines) + "\n" * min(len(lines), 2) if now.undone or left or now.outside else ""
    )
    subject = outcomes.summary(db, run).removesuffix(".")
    details = "" if outcomes.repeats_summary(subject, run.reason) else f"{run.reason}\n\n"
    return subject, f"{details}{ledger}{more}"


def _about_a_wait(db: Session, run: RunRow, effect: EffectRow) -> tuple[str, str]:
    if effect.state is EffectState.IN_DOUBT:
        parts = _as_json(effect.arguments), effect.prepared.get("request")
        call = _whole(parts, f"perdure runs watch {short(run.id)}")
        rule = f"perdure effects resolve {short(effect.id)} --happened (or --did-not-happen)"
        subject = f"{run.contract}: {effect.tool} may or may not have happened"
        who = " or ".join(rulings.who_may_rule(db, effect))
        where = f"It waits in the web inbox of {who}."
        return subject, f"{call}\n\n{effect.reason}\n\n{where} Find out, then: {rule}"
    approval = db.get_one(ApprovalRow, effect.approval_id)
    who = "" if approval.deputy else f"--as {shlex.quote(approval.approver)} "
    view = approval_view(db, approval, effect, approval.approver, built_ins())
    shown = view.description, _as_json(view.other_arguments), view.preview, " ".join(view.notes)
    call = _whole(shown, f"perdure {who}approvals list")
    answer = f"perdure {who}approve {short(approval.id)} (or deny)"
    subject = f"{run.contract}: {effect.tool} needs the approval of {approval.approver}"
    if effect.tool == CLARIFY:
        answer = f"perdure {who}answer {short(approval.id)} TEXT"
        subject = f"{run.contract} has a question for {approval.approver}"
    return subject, f"{call}\n\nTo answer, by {approval.expires_at:%Y-%m-%d %H:%M} UTC: {answer}"


def _as_json(arguments: JsonObject) -> str:
    return json.dumps(arguments, ensure_ascii=False, indent=2) if arguments else ""


def _whole(parts: Iterable[str | None], command: str) -> str:
    """Formats a whole call. If it is too long it names `command`, so nobody judges a part."""
    text = quoting.visible("\n\n".join(part.rstrip("\n") for part in parts if part))
    return text if len(text) <= _LONGEST_CALL else f"The call is too long to send. See: {command}"
