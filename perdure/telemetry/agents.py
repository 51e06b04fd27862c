"""Emits telemetry for a run or a sub-agent that ends, once its transaction has committed."""

import logging
from collections.abc import Callable

from sqlalchemy import event
from sqlmodel import Session, col, func, select

from perdure.core.clock import now
from perdure.core.ids import TranscriptId
from perdure.core.states import RunCause
from perdure.store import transcript
from perdure.store.tables import AttemptRow, RunRow
from perdure.telemetry import metrics, spans
from perdure.telemetry.metrics import Metric
from perdure.telemetry.spans import Span

log = logging.getLogger("perdure.runs")


def run_closed(db: Session, run: RunRow) -> None:
    _on_commit(db, lambda: _emit_run_end(run))


def sub_agent_ended(
    db: Session, run: RunRow, agent: TranscriptId, parent: TranscriptId, *, failed: bool
) -> None:
    if not spans.is_on():
        return
    its_calls = (AttemptRow.run_id == run.id, col(AttemptRow.purpose).startswith(agent))
    began = db.exec(select(func.min(AttemptRow.created_at)).where(*its_calls)).one() or now()
    facts = _about_agent("sub-agent", agent, run)
    error = "agent" if failed else None
    span = Span("invoke_agent sub-agent", run.id, parent, facts, error, agent, began=began)
    _on_commit(db, lambda: spans.end(span))


def _emit_run_end(run: RunRow) -> None:
    labels = {
        "perdure.contract": run.contract,
        "perdure.run.status": run.status.value,
        "perdure.run.cause": run.cause.value,
    }
    log.info("%s ended: %s.", run.contract, run.status, extra={"run": run.id})
    metrics.record(Metric.RUNS, 1, labels)
    usd, unknown_usd = run.micro_usd / 1e6, run.unknown_micro_usd / 1e6
    if run.has_chosen_items:  # Its children have reported their own spend.
        usd = unknown_usd = 0
    metrics.record(Metric.SPEND, usd, {"perdure.contract": run.contract})
    metrics.record(Metric.UNKNOWN_SPEND, unknown_usd, {"perdure.contract": run.contract})
    due = run.slot if run.slot and run.cause is RunCause.SCHEDULE else run.created_at
    if run.admitted_at and run.cause is RunCause.SCHEDULE:
        late = max(0, (run.admitted_at - due).total_seconds())
        metrics.record(Metric.LATENESS, late, {"perdure.contract": run.contract})

    own, began = transcript.transcript_of(run), min(due, run.created_at)
    spans.end(Span(f"trigger {run.cause}", run.id, own, began=began), run.admitted_at)
    facts = _about_agent(run.contract, own, run) | labels
    facts |= {"perdure.principal": run.principal, "perdure.usd": usd}
    facts["perdure.unknown_usd"] = unknown_usd
    error = (run.failure_layer or run.status).value if run.status.is_bad else None
    spans.end(Span(f"invoke_agent {run.contract}", run.id, None, facts, error, own, began=began))


def _about_agent(name: str, agent: TranscriptId, run: RunRow) -> dict[str, object]:
    return {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": name,
        "gen_ai.agent.id": agent,
        "gen_ai.conversation.id": run.session_id,
    }


def _on_commit(db: Session, emit: Callable[[], None]) -> None:
    event.listen(db, "after_commit", lambda _: emit(), once=True)
