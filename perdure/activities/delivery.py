"""Sends a run's notifications to the targets in its contract's `consumer`."""

import asyncio
from dataclasses import replace

from sqlmodel import Session
from temporalio import activity

from perdure import channels
from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.payloads import DeliveryRef, DeliveryRequest, Progress
from perdure.activities.tools.execution import execute
from perdure.core.ids import EffectId
from perdure.core.labels import one_line
from perdure.core.states import EffectRole
from perdure.effects import delivery
from perdure.effects.executor import Pause
from perdure.policy.intent import Intent
from perdure.schedules import notifications
from perdure.store import effects, posts, runs
from perdure.tools.files import report_files


class DeliveryActivities(ActivityGroup):
    @activity.defn
    async def deliver(self, ref: DeliveryRef) -> Progress:
        context = await self.worker.run_context(ref.run_id)
        link = self.worker.dispatch.link(await self.store.read(runs.get, context.run_id))
        notification = await self.store.read(notifications.build, context.run_id, ref.topic, link)
        if notification is None:
            return Progress()
        is_report = notification.kind is channels.NotificationKind.REPORT
        if is_report and context.contract.consumer.files:
            files, notes = await asyncio.to_thread(report_files.saved, context.tool_env)
            notification = replace(notification, files=files, file_notes=notes)
        effect_id = _id(ref)
        target = context.contract.consumer.deliver[ref.position]
        call = context.invocation(
            effect_id, {"to": channels.shown(target), "letter": notification.kind}
        )
        tool = await asyncio.to_thread(
            delivery.DeliveryTool, target, notification, context.tool_env
        )
        intent = Intent(
            effect_id, context.run_id, context.contract, tool, call, EffectRole.DELIVERY
        )
        known = await self.store.read(effects.get, effect_id)
        if known and known.ruled_by and known.may_retry and known.settled_at:
            # A person has said that it was not sent. The outbox would still treat it as in doubt.
            await self.store.write(
                posts.reset_unconfirmed, context.run_id, call.key, known.settled_at
            )
        state = await execute(self.store, intent, known)
        return Progress(pause=state if isinstance(state, Pause) else None)

    @activity.defn(name="unsent")
    async def list_unsent(self, request: DeliveryRequest) -> list[DeliveryRef]:
        """Returns the deliveries that were never tried, or failed for a temporary reason."""
        return await self.store.write(
            _reopen, await self.worker.run_context(request.run_id), request.topics
        )

    @activity.defn(name="any_left")
    async def has_unsent(self, request: DeliveryRequest) -> bool:
        return await self.store.read(
            has_unsent, await self.worker.run_context(request.run_id), request.topics
        )


def has_unsent(db: Session, context: RunContext, topics: list[str]) -> bool:
    sends = (effects.get(db, _id(ref)) for ref in _current_deliveries(db, context, topics))
    return any(map(delivery.may_resend, sends))


def deliveries_for(context: RunContext, topics: list[str]) -> list[DeliveryRef]:
    return [
        DeliveryRef(context.run_id, topic, position, one_line(channels.shown(target)))
        for topic in topics
        for position, target in delivery.targets(context.contract, topic)
    ]


def _reopen(db: Session, context: RunContext, topics: list[str]) -> list[DeliveryRef]:
    runs.lock(db, context.run_id)
    return [
        m
        for m in _current_deliveries(db, context, topics)
        if delivery.reopen(db, _id(m), context.contract)
    ]


def _current_deliveries(db: Session, context: RunContext, topics: list[str]) -> list[DeliveryRef]:
    return deliveries_for(
        context, [topic for topic in topics if notifications.build(db, context.run_id, topic)]
    )


def _id(ref: DeliveryRef) -> EffectId:
    return delivery.effect_id(ref.run_id, ref.topic, ref.position)
