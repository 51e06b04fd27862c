"""A dry run of a drafted job, whose result the person sees before they approve it."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta

from sqlmodel import Session

from perdure.client.base import BaseClient
from perdure.client.runs import submission
from perdure.client.schedules.chat_tools.base import history_of
from perdure.client.schedules.contract_draft import ContractDraft, TurnSettings
from perdure.client.validation.preflight import CheckedContract
from perdure.core.ids import RunId
from perdure.core.labels import call_label
from perdure.core.states import EffectRole, EffectState, RunCause, RunStatus
from perdure.policy.provenance import kinds
from perdure.store import effects, runs
from perdure.store.tables import RunRow
from perdure.tools.base import Invocation

LONGEST = timedelta(minutes=3)
_LONGEST_REPORT = 1500
_MOST_CALLS = 10
_POLL_SECONDS = 0.2


def why_not(
    db: Session, call: Invocation, draft: ContractDraft, terms: TurnSettings, tools: Collection[str]
) -> str | None:
    """Why the draft may not be tried. A trial reads for real, and nobody has approved it yet."""
    if "schedule" not in terms.tools:
        return "the grant for `schedule` is not a lasting one"
    if any(terms.fetch_level(url).asks for url in draft.urls):
        return "fetching its sources needs your approval"
    if history := history_of(db, call):
        reaches_out = any(name not in kinds.BUILT_IN - kinds.WEB for name in tools)
        if reaches_out or not all(map(history.has_link, draft.urls)):
            return "it could carry something out of this conversation, which holds untrusted text"
    return None


async def result(client: BaseClient, checked: CheckedContract, key: str) -> str:
    """Runs the trial once for each `key`, and says how it went."""
    run_id = await client.store.read(runs.id_for, client.principal, "started", key)
    if await client.store.read(lambda db: db.get(RunRow, run_id)) is None:
        await submission.submit(
            client,
            _unattended(submission.for_batch(checked)),
            {},
            dry_run=True,
            key=key,
            cause=RunCause.ROLLOUT,
            woke="started as a trial of a new job",
        )
    while (outcome := await client.store.read(_outcome, run_id)) is None:
        await asyncio.sleep(_POLL_SECONDS)
    return outcome


def _unattended(checked: CheckedContract) -> CheckedContract:
    """The contract, made to end soon and to wait for nobody."""
    contract = checked.contract
    changes = {
        "budget": contract.budget.model_copy(update={"time": min(contract.budget.time, LONGEST)}),
        "authority": contract.authority.model_copy(update={"wait": timedelta(seconds=1)}),
    }
    return replace(
        checked, file=replace(checked.file, contract=contract.model_copy(update=changes))
    )


def _outcome(db: Session, run_id: RunId) -> str | None:
    run = runs.get(db, run_id)
    if run.outcome is None:
        return None
    if run.outcome is RunStatus.NOTHING_TO_REPORT:
        lines = ["It had nothing to report."]
    elif run.outcome is RunStatus.SUCCEEDED:
        report = run.report or ""
        lines = ["It passed, and reported:", report[:_LONGEST_REPORT]]
        lines += ["[The rest is left out here.]"] * (len(report) > _LONGEST_REPORT)
    else:
        lines = [f"IT DID NOT PASS. {(run.reason or '')[:_LONGEST_REPORT]}"]
    lines += [
        f"It could not read {s.label}: {s.error}" for s in runs.snapshots(db, run_id) if s.error
    ]
    listed = effects.of_run(
        db, run_id, EffectState.STAGED, EffectState.DISCARDED, role=EffectRole.CALL
    )
    calls = [call_label(each.tool, each.arguments) for each in listed]
    lines += [f"It would have called: {label}" for label in calls[:_MOST_CALLS]]
    lines += [f"And {len(calls) - _MOST_CALLS} more calls."] * (len(calls) > _MOST_CALLS)
    return "\n".join(lines)
