"""Records where each part of a job's first prompt came from."""

from collections.abc import Sequence

from sqlmodel import Session, and_

from perdure.contracts.model import Contract, ContractSource, HostSource, Source
from perdure.core.ids import RunId, TranscriptId
from perdure.core.states import RunStatus
from perdure.policy.provenance import links, text_origins
from perdure.store import origins, schedules, transcript
from perdure.store.tables import RunRow, SourceSnapshotRow
from perdure.store.tables.arrivals import WebhookDeliveryRow

_FIRST_STEP = 1


def record(
    db: Session,
    run: RunRow,
    contract: Contract,
    agent: TranscriptId,
    read: Sequence[tuple[Source, SourceSnapshotRow]],
) -> None:
    def untrusted(what: str, text: str = "") -> None:
        text_origins.untrusted(db, run.id, agent, _FIRST_STEP, what, text_origins.link_keys(text))

    for source, snapshot in read:
        if source.trusted:
            text_origins.trusted(db, agent, _FIRST_STEP, snapshot.text)
        elif isinstance(source, ContractSource):
            _report(db, run, agent, source, snapshot.text)
        elif not isinstance(source, HostSource):
            untrusted(f"the source `{snapshot.label}`", snapshot.text)
    if arrival := db.get(WebhookDeliveryRow, run.id):
        untrusted("a webhook's payload", arrival.payload)
    standing = schedules.contract_state(db, run.principal, run.contract)
    writers = (standing.writers.get(name) for name in contract.state)
    if any(_read_untrusted(db.get(RunRow, RunId(writer))) for writer in writers if writer):
        untrusted("state from a run that had read untrusted text")
    if standing.last_failure:
        its = schedules.real_runs(run.principal, run.contract)
        if any(
            map(
                _read_untrusted, schedules.latest(db, and_(its, RunRow.outcome == RunStatus.FAILED))
            )
        ):
            untrusted("why the last run failed, which had read untrusted text")


def _report(
    db: Session, run: RunRow, agent: TranscriptId, source: ContractSource, text: str
) -> None:
    """Records another job's report. A model wrote it, so only links that its run had read count."""
    its = schedules.real_runs(run.principal, source.contract)
    writers = schedules.latest(db, and_(its, RunRow.outcome == RunStatus.SUCCEEDED), 5)
    writer = next((each for each in writers if (each.report or "") == text), None)
    if writer and not writer.untrusted:
        text_origins.neutral(db, agent, _FIRST_STEP, text_origins.link_keys(text))
    elif text:
        rows = origins.of(db, transcript.transcript_of(writer)) if writer else ()
        given = {key for row in rows for key in row.links.split()}
        kept = given & {key for url in links.found_in(text) for key in links.keys(url)}
        what = f"the report of {source.contract}, which had read untrusted text"
        text_origins.untrusted(db, run.id, agent, _FIRST_STEP, what, kept)


def _read_untrusted(run: RunRow | None) -> bool:
    return bool(run and run.untrusted)
