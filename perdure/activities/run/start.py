"""What precedes the first model call: admit the run, read its sources, write the first prompt."""

import asyncio
from contextlib import suppress
from datetime import datetime

from sqlmodel import Session
from temporalio import activity
from temporalio.service import RPCError

from perdure import verifiers
from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.interceptor import TryAgain, back_off
from perdure.activities.payloads import Admission, ItemRef, Progress
from perdure.activities.run import fork, prompt_origins, setup, tool_source
from perdure.activities.run.preflight import Preflight
from perdure.activities.tools.audit_log import recording_audit
from perdure.agent import file_list, item_text, paging, prompt
from perdure.contracts import step_data
from perdure.contracts.model import CommandSource, Contract, Source
from perdure.contracts.sources import ToolSource
from perdure.core.clock import now
from perdure.core.errors import Layer, RunFailure
from perdure.core.ids import RunId
from perdure.core.labels import one_line, without_heading
from perdure.core.messages import Message
from perdure.core.states import RunStatus
from perdure.effects import lifecycle
from perdure.effects.executor import Pause
from perdure.schedules import carry_over, lease, results
from perdure.schedules.for_each import parent
from perdure.sources import reader
from perdure.sources.base import digest
from perdure.store import events, runs, time_used, transcript
from perdure.store.tables import RunRow, SourceSnapshotRow, TranscriptRow
from perdure.store.tables.arrivals import WebhookDeliveryRow
from perdure.telemetry import spans
from perdure.tools.sensitive.inventory import run_masker

_QUEUE_SECONDS = 300
"""How often a queued run checks the lease, in case the signal to wake it was lost."""


class StartActivities(ActivityGroup):
    @activity.defn
    async def admit(self, run_id: RunId) -> Admission | None:
        """None if the run is sealed already, so that only its closing is left."""
        context = await self.worker.run_context(run_id)
        contract = context.contract
        run, seconds = await self.store.write(_admit, run_id, contract)
        if run.outcome:
            return None

        def checks(*, after_release: bool) -> list[ItemRef]:
            return [
                ItemRef(run_id, position, verifiers.label(check))
                for position, check in enumerate(contract.verifier)
                if check.after_release == after_release
            ]

        return Admission(
            transcript_id=context.transcript_id,
            seconds=seconds,
            model_name=context.model_name,
            sources=[
                ItemRef(run_id, position, reader.label(source))
                for position, source in enumerate(() if run.item else contract.sources)
            ],
            checks=checks(after_release=False),
            checks_after_release=checks(after_release=True),
            stages=contract.stages_calls and not context.dry_run,
            is_queued=run.admitted_at is None,
            has_worktree=contract.worktree,
            has_items=context.has_items,
            has_chosen_items=run.has_chosen_items,
            setup=[
                ItemRef(run_id, position, one_line(without_heading(each.command)))
                for position, each in enumerate(() if context.dry_run else contract.setup)
            ],
        )

    @activity.defn(name="take_turn")
    async def acquire_lease(self, run_id: RunId) -> Progress:
        run = await self.store.write(
            lease.take, run_id, (await self.worker.run_context(run_id)).contract
        )
        lifecycle.require_open(run)
        return Progress(None if run.admitted_at else Pause(_QUEUE_SECONDS, "the run before it"))

    @activity.defn
    async def read_source(self, item: ItemRef) -> None:
        """Stores the source's text or error. All sources' errors are later reported together."""
        if await self.store.read(
            lambda db: db.get(SourceSnapshotRow, (item.run_id, item.position))
        ):
            return
        context = await self.worker.run_context(item.run_id)
        masker, source = run_masker(context.tool_env), context.contract.sources[item.position]
        label = reader.label(source, context.with_inputs)
        snapshot = SourceSnapshotRow(
            run_id=item.run_id, position=item.position, label=label, text=""
        )
        try:
            if isinstance(source, CommandSource) and await context.changed_scripts():
                raise reader.SourceError("It was not run, because a script has changed.")
            recall = await self.store.read(carry_over.recall, context.run_id, source)
            with (
                spans.timed(
                    "read_source",
                    context.run_id,
                    context.transcript_id,
                    {"perdure.position": item.position + 1},
                ),
                recording_audit(context, f"source {item.position}", f"source {item.position + 1}"),
            ):
                if isinstance(source, ToolSource):
                    read = await tool_source.read(context, item.position, recall)
                else:
                    read = await reader.read(source, context.tool_env, context.run_id, recall)
            snapshot.skips = await asyncio.to_thread(
                reader.should_skip, source, read.text, context.values
            )
            snapshot.text, snapshot.memory, value = await asyncio.to_thread(
                lambda: (masker.text(read.text), masker.data(read.memory), masker.data(read.data))
            )
            snapshot.data = {} if value is None else {"value": value, "only_new": read.only_new}
            snapshot.fingerprint = read.fingerprint
            if recall.last_result:
                snapshot.data[results.REPORT_DIGEST] = digest(recall.last_result.text)
            if _needs_difference(context.contract) and read.fingerprint and not read.only_new:
                snapshot.data |= await self.store.read(carry_over.change, source, snapshot)
        except reader.SourceError as error:
            snapshot.error = masker.text(str(error))
            if (
                error.passing
                and (tries := activity.info().attempt) <= context.contract.budget.retries
            ):
                raise TryAgain(snapshot.error, back_off(tries)) from error
        await self.store.write(_record_snapshot, snapshot)

    @activity.defn(name="brief")
    async def write_first_prompt(self, run_id: RunId) -> bool:
        """Returns False if the run is skipped, or cannot go ahead."""
        preflight = Preflight(await self.worker.run_context(run_id))
        await preflight.check_environment()
        if worktree := preflight.context.tool_env.worktree:
            await preflight.collect(
                asyncio.to_thread(setup.begin_work, preflight.context, worktree)
            )
        return await self.store.write(_write_first_prompt, preflight)

    @activity.defn(name="take_over")
    async def terminate_stale_child(self, workflow_id: str) -> None:
        with suppress(RPCError):  # It ended by itself.
            child = await activity.client().get_workflow_handle(workflow_id).describe()
            # A late retry of this activity must not end the child that has replaced it.
            if child.parent_run_id != activity.info().workflow_run_id:
                handle = activity.client().get_workflow_handle(workflow_id, run_id=child.run_id)
                await handle.terminate(reason="Its parent was reset, and resumes the work.")


def _admit(db: Session, run_id: RunId, contract: Contract) -> tuple[RunRow, float]:
    """The run, and the seconds that it has left. It has used some if Temporal lost its history."""
    seconds = time_used.seconds_left(db, runs.lock(db, run_id), contract.budget.time)
    return lease.take(db, run_id, contract), seconds


def _needs_difference(contract: Contract) -> bool:
    used = step_data.used_in(contract, [step.arguments for step in contract.steps])
    is_named = any(each.path[1:] == (carry_over.DIFFERENCE,) for each in used)
    return is_named if contract.steps else contract.trigger.when == "changed"


def _record_snapshot(db: Session, snapshot: SourceSnapshotRow) -> None:
    runs.lock(db, snapshot.run_id)
    if db.get(SourceSnapshotRow, (snapshot.run_id, snapshot.position)) is None:
        db.add(snapshot)
        facts = {"label": snapshot.label, "size": len(snapshot.text), "error": snapshot.error}
        events.add(db, snapshot.run_id, events.EventKind.SOURCE, **facts)


def _write_first_prompt(db: Session, preflight: Preflight) -> bool:
    context = preflight.context
    run = runs.lock(db, context.run_id)
    if run.outcome or run.has_chosen_items or db.get(TranscriptRow, context.transcript_id):
        return run.outcome is None
    read = list(zip(context.contract.sources, runs.snapshots(db, context.run_id), strict=True))
    for source, snapshot in read:
        if snapshot.error and source.required:
            preflight.add(Layer.SOURCE, f"{snapshot.label}: {snapshot.error}")
    preflight.check_item()
    preflight.check_grants(db, run)
    reason = None
    if context.has_items and not preflight.failures:
        try:
            reason = parent.queue_items(db, run, context.contract)
        except RunFailure as bad_list:
            preflight.failures.append(bad_list)
    elif not preflight.failures:
        reason = _why_skip(db, run, context, read)
    if reason:
        lifecycle.seal(db, context.run_id, RunStatus.SKIPPED, reason=reason)
        return False
    preflight.check_period_budgets(db, run)
    if failure := preflight.failure():
        lifecycle.fail(db, context.run_id, context.contract, failure)
        return False
    if context.has_items:
        return True

    if preflight.changed:
        changed = f"Changed since the contract was read: {', '.join(preflight.changed)}."
        events.note(
            db,
            context.run_id,
            f"{changed} Each call will ask, until it is applied again.",
            ok=False,
        )
    values = item_text.left_out(context.values)
    checks = [verifiers.describe(check, values) for check in context.contract.verifier]
    system = prompt.system_prompt(context.contract, values, checks, preflight.sections)
    own = TranscriptRow(
        id=context.transcript_id, run_id=context.run_id, system=system, tools=preflight.specs
    )
    db.add(own)
    db.flush()
    if run.forked_from and run.from_step:
        fork.inherit(db, run, runs.get(db, run.forked_from), run.from_step, own)
        return True
    data = {}
    for source, snapshot in read:
        title = f"source {snapshot.position + 1}" + (f" ({source.name})" if source.name else "")
        part = f", selected by {one_line(source.select)}" if source.select else ""
        data[f"{title}, {snapshot.label}{part}"] = _shown(db, context, snapshot)
        if change := snapshot.data.get(carry_over.DIFFERENCE):
            data[f"how {title} has changed since the last successful run (- was, + is)"] = change
    if arrival := db.get(WebhookDeliveryRow, context.run_id):
        label = "the webhook's payload" + (f", event {arrival.event}" if arrival.event else "")
        data[label] = paging.first_page(db, context.transcript_id, "payload", arrival.payload)
    earlier = carry_over.for_the_brief(db, run, context.contract)
    if preflight.files and "read_file" not in preflight.ungranted:
        earlier = {file_list.LABEL: preflight.files, **earlier}
    task = prompt.task(context.contract, context.shown_values, preflight.tools, has_data=bool(data))
    if run.item:
        its = [verifiers.describe(each, context.shown_values) for each in context.contract.verifier]
        differing = [check for check in its if check not in checks]
        task = f"{item_text.filled_in(context.contract, context.shown_values, differing)}\n\n{task}"
    text = prompt.brief(
        _facts(db, context, run, preflight), run.inputs, earlier | data, preflight.notes, task
    )
    transcript.add(db, context.transcript_id, 1, transcript.PROMPT, Message.user(text))
    prompt_origins.record(db, run, context, read)
    return True


def _why_skip(
    db: Session, run: RunRow, context: RunContext, read: list[tuple[Source, SourceSnapshotRow]]
) -> str | None:
    if run.forked_from or run.item:
        return None
    for _, snapshot in read:
        if snapshot.skips:
            return f"`skip_if` matches {snapshot.label}."
    if context.contract.trigger.when == "changed" and carry_over.nothing_changed(db, run, read):
        return "No source has changed since the last successful run."
    return None


def _shown(db: Session, context: RunContext, snapshot: SourceSnapshotRow) -> str:
    if snapshot.error:
        return f"[This source could not be read. Say so in the report.] {snapshot.error}"
    return paging.first_page(
        db, context.transcript_id, f"source-{snapshot.position + 1}", snapshot.text
    )


def _facts(db: Session, context: RunContext, run: RunRow, preflight: Preflight) -> list[str]:
    def local(moment: datetime) -> str:
        trigger = context.contract.trigger
        return prompt.time_of(trigger.localize(moment) if trigger.timezone else moment.astimezone())

    why = f"is for the slot of {local(run.slot)}" if run.slot else f"was {run.woke}"
    facts = [f"It is {local(now())}. This run {why}."]
    if run.dry_run:
        facts.append("This is a dry run: calls that would change something are only listed.")
    if carry_over.repeats_last_alert(db, run, context.contract):
        facts.append(
            "No source has changed since the last run. This one only tries out an edit of the "
            "job: write the report, and send nobody a message about it."
        )
    if preflight.ungranted:
        facts.append(f"Calls of these tools will be denied: {', '.join(preflight.ungranted)}.")
    return facts
