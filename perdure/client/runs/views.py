"""What the client returns. Field names are the JSON that users rely on: add, and never rename."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from sqlmodel import Session

from perdure import channels, service
from perdure.client.runs import audit_views
from perdure.client.runs.audit_views import AddressView, RefusalView
from perdure.config.limits import DEFAULT_TIME
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.core.changed_files import ChangedFiles
from perdure.core.durations import format_duration
from perdure.core.errors import Layer
from perdure.core.ids import EffectId, RunId
from perdure.core.labels import call_label
from perdure.core.messages import JsonObject
from perdure.core.states import EffectRole, EffectState, RunCause, RunStatus, UndoState, Verdict
from perdure.effects import branches, delivery, receipts, undo_status
from perdure.effects.approval_view import ApprovalView as ApprovalView
from perdure.effects.approval_view import approval_view as _approval_view
from perdure.effects.ledger import is_own_change, needs_undo, reaches_outside
from perdure.policy import grants
from perdure.policy.budget import MICRO
from perdure.schedules import outcomes
from perdure.service.temporal.dispatch import workflow_id
from perdure.store import effects, events, items, model_fallbacks, runs
from perdure.store.tables import ApprovalRow, ContractVersionRow, EffectRow, GrantRow, RunRow
from perdure.store.tables.pruned_runs import PrunedRunRow

DeliveryState = Literal["delivered", "pending", "failed", "may_have_been_sent"]


@dataclass(frozen=True)
class EffectView:
    """One call in a run's ledger."""

    id: EffectId
    run: RunId
    role: EffectRole
    tool: str
    state: EffectState
    label: str
    effect_class: str
    arguments: JsonObject
    result: str | None
    reason: str | None
    """Why it is in this state, where that needs saying."""
    files: dict[str, str | None]
    """What it wrote, which stays readable after it is undone."""
    grant: str | None
    approval: str | None
    ruled_by: str | None
    repeat_of: str | None
    duplicate: str | None
    created_at: datetime
    tried_at: datetime | None
    """When its latest try began. A resend under the same key is no new try."""
    needs_undo: bool = False
    """It happened or left changes in the workspace, and is not undone."""
    reaches_outside: bool = False
    """It is a command with the network or with no sandbox, so no undo covers all that it did."""
    request: str | None = None
    """All that an action sent or ran, which its arguments are only a part of."""

    @property
    def occasion(self) -> str:
        """Identifies one question to a person. An effect can be in doubt again after each try."""
        return f"{self.id} {self.tried_at}"


@dataclass(frozen=True)
class GrantView:
    id: str
    principal: str
    contract: str | None
    tool: str
    state: Literal["granted", "revoked", "expired"]
    covers: str | None
    """Set for a standing approval: a program, or `*` for every call of the tool."""
    session: str | None
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True)
class FailureView:
    """Why a run failed, and in which layer."""

    layer: Layer
    message: str


@dataclass(frozen=True)
class UsageView:
    """What a run has spent."""

    input_tokens: int
    output_tokens: int
    usd: float
    model_calls: int
    tool_calls: int
    estimated: bool
    """Some usage was not reported: it was counted from the text, or is in the unknown part."""
    unknown_tokens: int
    unknown_usd: float
    """The most that may have been billed besides, for requests that reported no usage."""


@dataclass(frozen=True)
class DeliveryView:
    to: str
    letter: str
    """Its kind, such as `report` or `failed`."""
    state: DeliveryState
    detail: str | None = None
    effect: str | None = None
    """The send's id, once it was tried."""


@dataclass(frozen=True)
class CheckView:
    round: int
    check: str
    passed: bool | None
    evidence: str


@dataclass(frozen=True)
class ItemView:
    """An item of `for_each`, and the child run that it got."""

    key: str
    run: RunId
    status: RunStatus
    summary: str
    usd: float


@dataclass(frozen=True)
class RunView:
    id: RunId
    contract: str
    profile: str
    session: str | None
    status: RunStatus
    report: str | None
    failure: FailureView | None
    reason: str | None
    """Why it did not succeed or had nothing to report, or what it went without."""
    summary: str
    """Its outcome, or what it waits for, in one plain sentence."""
    delivery: list[DeliveryView]
    usage: UsageView
    budget: JsonObject
    effects: tuple[EffectView, ...]
    checks: list[CheckView]
    model: str | None
    scripted: bool
    dry_run: bool
    inputs: dict[str, Any]
    cause: RunCause
    woke: str
    slot: datetime | None
    created_at: datetime
    ended_at: datetime | None
    verdict: Verdict | None
    workflow_id: str
    ui_url: str | None
    pruned_at: datetime | None = None
    takeovers: list[str] = field(default_factory=list)
    """For each model that failed: why, and which fallback took over."""
    branch: str | None = None
    """The git branch that has its changes, if it ran in a worktree."""
    changed_files: ChangedFiles | None = None
    addresses: list[AddressView] = field(default_factory=list)
    """Each address that its calls, sources and checks fetched or were refused."""
    refusals: list[RefusalView] = field(default_factory=list)
    items: list[ItemView] = field(default_factory=list)
    """With `for_each`, its children. Their effects and spend count as its own."""
    items_left: int = 0
    """How many items it left for the next run."""
    parent: RunId | None = None
    item: Any = None
    """In a child run, the item."""
    verdict_by: str | None = None
    undo: UndoState | None = None
    """How far its changes were taken back, if at all."""


def run_view(db: Session, settings: Settings, run: RunRow) -> RunView:
    version = db.get_one(ContractVersionRow, run.version_id)
    ledger, remnant = effects.of_run(db, run.id), db.get(PrunedRunRow, run.id)
    labels = receipts.labels(ledger)
    addresses, refusals = audit_views.of_run(db, run, ledger)
    calls = [effect_view(e, labels[e.id]) for e in ledger if e.role is EffectRole.CALL]
    return RunView(
        id=run.id,
        contract=run.contract,
        profile=run.profile,
        session=run.session_id,
        status=run.status,
        report=run.report,
        failure=failure_view(run),
        reason=run.reason,
        summary=outcomes.summary(db, run),
        delivery=_deliveries(run, version, ledger),
        usage=usage_view(run),
        budget={"time": format_duration(DEFAULT_TIME)} | version.body["budget"],
        effects=(*calls, *map(effect_view, items.calls_of_children(db, run))),
        checks=check_views(db, run.id),
        model=run.model,
        scripted=(run.model or "").startswith("scripted/"),
        dry_run=run.dry_run,
        inputs=run.inputs,
        cause=run.cause,
        woke=run.woke,
        slot=run.slot,
        created_at=run.created_at,
        ended_at=run.ended_at,
        verdict=run.verdict,
        workflow_id=workflow_id(run),
        ui_url=service.workflow_url(settings, workflow_id(run)),
        pruned_at=remnant.pruned_at if remnant else None,
        takeovers=model_fallbacks.notes(db, run.id),
        branch=branches.name_of(db, run.id),
        changed_files=events.changed_files(db, run.id),
        addresses=addresses,
        refusals=refusals,
        items=[item_view(db, child) for child in items.children(db, run)],
        items_left=(run.item_counts or {}).get("left", 0),
        parent=run.parent_id,
        item=(run.item or {}).get("value"),
        verdict_by=run.verdict_by,
        undo=undo_status.state(db, run),
    )


def check_views(db: Session, run_id: RunId) -> list[CheckView]:
    return [CheckView(f.round, f.label, f.passed, f.evidence) for f in runs.findings(db, run_id)]


def item_view(db: Session, child: RunRow) -> ItemView:
    summary, usd = outcomes.predicate(db, child), child.micro_usd / MICRO
    return ItemView(items.key_of(child), child.id, child.status, summary, usd)


def failure_view(run: RunRow) -> FailureView | None:
    return FailureView(run.failure_layer, run.reason or "") if run.failure_layer else None


def usage_view(run: RunRow) -> UsageView:
    return UsageView(
        input_tokens=run.input_tokens,
        output_tokens=run.output_tokens,
        usd=run.micro_usd / MICRO,
        model_calls=run.model_calls,
        tool_calls=run.tool_calls,
        estimated=run.usage_estimated or bool(run.unknown_tokens),
        unknown_tokens=run.unknown_tokens,
        unknown_usd=run.unknown_micro_usd / MICRO,
    )


def effect_view(effect: EffectRow, label: str | None = None) -> EffectView:
    label = label or call_label(effect.tool, effect.arguments)
    return EffectView(
        id=effect.id,
        run=effect.run_id,
        role=effect.role,
        tool=effect.tool,
        state=effect.state,
        label=f"undo {label}" if effect.role is EffectRole.UNDO else label,
        effect_class=effect.effect_class,
        arguments=effect.arguments,
        result=effect.result,
        reason=effect.reason,
        files=effect.changes,
        grant=effect.grant_id,
        approval=effect.approval_id,
        ruled_by=effect.ruled_by,
        repeat_of=effect.repeat_of,
        duplicate=effect.duplicate,
        created_at=effect.created_at,
        tried_at=effect.claimed_at,
        needs_undo=is_own_change(effect) and needs_undo(effect),
        reaches_outside=reaches_outside(effect),
        request=effect.prepared.get("request"),
    )


def effect_view_for(db: Session, effect: EffectRow, principal: str) -> EffectView:
    """An undo is named after its call. Only the run's starter gets what an effect returned."""
    labels = receipts.labels(effects.of_run(db, effect.run_id)) if effect.undoes else {}
    view = effect_view(effect, labels.get(effect.id))
    return view if principal == effect.principal else replace(view, result=None, files={})


def grant_view(grant: GrantRow) -> GrantView:
    return GrantView(
        id=grant.id,
        principal=grant.principal,
        contract=grant.contract,
        tool=grant.tool,
        state="revoked" if grant.revoked else "expired" if grants.has_expired(grant) else "granted",
        covers=grant.covers,
        session=grant.session_id,
        created_at=grant.created_at,
        expires_at=grant.expires_at,
    )


_DELIVERY_STATES: dict[EffectState, DeliveryState] = {
    EffectState.DONE: "delivered",
    EffectState.FAILED: "failed",
    EffectState.IN_DOUBT: "may_have_been_sent",
}


def _deliveries(
    run: RunRow, version: ContractVersionRow, ledger: Sequence[EffectRow]
) -> list[DeliveryView]:
    sends = {effect.id: effect for effect in ledger}
    views = []
    for kind in run.news or ():
        views.append(DeliveryView(channels.INBOX, kind, "delivered"))
        for position, target in delivery.targets(Contract.model_validate(version.body)):
            send = sends.get(delivery.effect_id(run.id, kind, position))
            state = _DELIVERY_STATES.get(send.state) if send and not send.may_retry else None
            detail = (send.reason or send.result) if send else None
            to, effect_id = channels.shown(target), send.id if send else None
            views.append(DeliveryView(to, kind, state or "pending", detail, effect_id))
    return views


def approval_view(
    db: Session, approval: ApprovalRow, effect: EffectRow, principal: str
) -> ApprovalView:
    from perdure.tools.tool_names import built_ins  # Most commands show no approval.

    return _approval_view(db, approval, effect, principal, built_ins())
