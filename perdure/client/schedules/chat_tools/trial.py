"""A dry run of a drafted job, whose result the person sees before they approve it."""

import asyncio
import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from sqlmodel import Session

from perdure.client.base import BaseClient
from perdure.client.runs import submission
from perdure.client.runs.resource import Runs
from perdure.client.schedules.chat_tools.base import untrusted_history
from perdure.client.schedules.contract_draft import USUAL_USD, TurnSettings
from perdure.client.validation.preflight import CheckedContract
from perdure.contracts.model import Contract
from perdure.contracts.params import parse_inputs
from perdure.core.errors import UsageError
from perdure.core.ids import RunId
from perdure.core.labels import call_label
from perdure.core.messages import JsonObject
from perdure.core.states import EffectRole, EffectState, RunCause, RunStatus
from perdure.policy import grants
from perdure.policy.budget import MICRO
from perdure.policy.provenance import kinds
from perdure.store import effects, runs
from perdure.store.tables import RunRow
from perdure.tools.base import Invocation
from perdure.tools.state import SET_STATE

LONGEST = timedelta(minutes=3)
_LONGEST_REPORT = 1500
_MOST_CALLS = 10
_POLL_SECONDS = 0.2


def why_not(
    db: Session, call: Invocation, urls: list[str], turn: TurnSettings, tools: Collection[str]
) -> str | None:
    """Why the draft may not be tried. A trial reads for real, and nobody has approved it yet."""
    if "schedule" not in turn.tools:
        return "the grant for `schedule` is not a lasting one"
    if any(turn.fetch_level(url).asks for url in urls):
        return "fetching its sources needs your approval"
    if history := untrusted_history(db, call):
        reaches_out = any(name not in kinds.BUILT_IN - kinds.WEB for name in tools)
        if reaches_out or not all(map(history.has_link, urls)):
            return "it could carry something out of this conversation, which holds untrusted text"
    return None


async def result(client: BaseClient, checked: CheckedContract, call: Invocation) -> str:
    """Runs the trial once for each call, and says how it went. It ends if the turn is stopped."""
    store, key, turn_id = client.store, f"trial {call.effect_id}", RunId(call.tool_env.run_id)
    run_id = await store.read(runs.id_for, client.principal, "started", key)
    if await store.read(lambda db: db.get(RunRow, run_id)) is None:
        turn = await store.read(runs.get, turn_id)
        await store.write(grants.grant_new_tools, turn.principal, turn.contract, [SET_STATE])
        await submission.submit(
            client,
            _limited(submission.for_batch(checked), turn, call.tool_env.contract),
            parse_inputs(checked.contract.inputs, []),
            dry_run=True,
            key=key,
            # Under the conversation's name, it has its grants and counts against its daily caps.
            contract=turn.contract,
            cause=RunCause.ROLLOUT,
            woke=f"started as a trial of `{checked.contract.name}`",
        )
    while (outcome := await store.read(_outcome, run_id)) is None:
        if (await store.read(runs.get, turn_id)).outcome:
            with suppress(UsageError):  # It has just ended.
                await Runs(client).cancel(run_id)
        await asyncio.sleep(_POLL_SECONDS)
    return outcome


def _limited(checked: CheckedContract, turn: RunRow, chat: Contract | None) -> CheckedContract:
    """The contract, made to end soon, to wait for nobody and to spend what the turn has left."""
    contract, budget = checked.contract, checked.contract.budget
    caps: JsonObject = {"time": min(budget.time, LONGEST)}
    if budget.usd:
        cap = chat.budget.usd if chat and chat.budget.usd else math.inf
        caps["usd"] = max(min(budget.usd, USUAL_USD, cap - turn.micro_usd / MICRO), 1 / MICRO)
    if chat and chat.budget.tokens:
        caps["tokens"] = max(chat.budget.tokens - turn.input_tokens - turn.output_tokens, 1)
    changes = {
        "budget": budget.model_copy(update=caps),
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
    errors = [each for each in runs.snapshots(db, run_id) if each.error]
    lines += [
        f"It could not read {s.label}: {s.error}" for s in errors if s.label not in str(lines)
    ]
    listed = effects.of_run(
        db, run_id, EffectState.STAGED, EffectState.DISCARDED, role=EffectRole.CALL
    )
    calls = [call_label(each.tool, each.arguments) for each in listed]
    lines += [f"It would have called: {label}" for label in calls[:_MOST_CALLS]]
    lines += [f"And {len(calls) - _MOST_CALLS} more calls."] * (len(calls) > _MOST_CALLS)
    return "\n".join(lines)
