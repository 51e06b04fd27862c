"""Records where each part of a job's first prompt came from."""

from collections.abc import Sequence

from sqlmodel import Session, and_

from perdure.activities.context import RunContext
from perdure.contracts.sources import SOURCE_FILES, ContractSource, HostSource, Source, ToolSource
from perdure.core.ids import RunId, TranscriptId
from perdure.core.messages import ToolCall
from perdure.core.states import RunStatus
from perdure.policy.intent import ToolOutput
from perdure.policy.provenance import kinds, links, text_origins
from perdure.schedules import carry_over
from perdure.store import origins, schedules, transcript
from perdure.store.tables import RunRow, SourceSnapshotRow
from perdure.store.tables.arrivals import WebhookDeliveryRow

_FIRST_STEP = 1
_LOCAL_READS = {"read_file", "search_files", *kinds.SKILL_READS}


def record(
    db: Session,
    run: RunRow,
    context: RunContext,
    read: Sequence[tuple[Source, SourceSnapshotRow]],
) -> None:
    contract, agent = context.contract, context.transcript_id

    def untrusted(what: str, text: str = "") -> None:
        text_origins.untrusted(db, run.id, agent, _FIRST_STEP, what, text_origins.link_keys(text))

    for source, snapshot in read:
        tool = source.tool if isinstance(source, ToolSource) else ""
        if source.trusted or context.trusts(tool):
            text_origins.trusted(db, agent, _FIRST_STEP, snapshot.text)
        elif run.item and contract.for_each and source.name == contract.for_each.source:
            _item(db, run, agent, source, snapshot.text)
        elif isinstance(source, ToolSource) and tool in _LOCAL_READS:
            call = ToolCall(id="source", name=tool, arguments=source.arguments)
            output = ToolOutput(call, snapshot.text, seen=snapshot.memory.get(SOURCE_FILES, {}))
            text_origins.of_result(db, context.tool_env, _FIRST_STEP - 1, output)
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
    if _read_untrusted(carry_over.earlier_try(db, run)):
        untrusted("why the last run for this item failed, which had read untrusted text")
    if standing.last_failure and not run.item:
        its = schedules.real_runs(run.principal, run.contract)
        if any(
            map(
                _read_untrusted, schedules.latest(db, and_(its, RunRow.outcome == RunStatus.FAILED))
            )
        ):
            untrusted("why the last run failed, which had read untrusted text")


def _item(db: Session, run: RunRow, agent: TranscriptId, source: Source, text: str) -> None:
    """A model wrote another job's report, so the links in an item of it count for nothing."""
    keys = () if isinstance(source, ContractSource) else text_origins.link_keys(text)
    what = f"an item of the source `{source.name}`"
    text_origins.untrusted(db, run.id, agent, _FIRST_STEP, what, keys)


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
