"""Sends a run's letters to its consumer's targets."""

import asyncio

from sqlmodel import Session
from temporalio import activity

from perdure import channels
from perdure.activities.context import ActivityGroup, RunContext
from perdure.activities.payloads import DeliveryRef, DeliveryRequest, Progress
from perdure.activities.tools.execution import drive
from perdure.core.ids import EffectId
from perdure.core.labels import one_line
from perdure.core.states import EffectRole
from perdure.effects import delivery
from perdure.effects.executor import Pause
from perdure.policy.intent import Intent
from perdure.schedules import notifications
from perdure.store import effects, posts, runs


class DeliveryActivities(ActivityGroup):
    @activity.defn
    async def deliver(self, mail: DeliveryRef) -> Progress:
        context = await self.worker.run_context(mail.run_id)
        link = self.worker.dispatch.link(await self.store.read(runs.get, context.id))
        letter = await self.store.read(notifications.letter, context.id, mail.topic, link)
        if letter is None:
            return Progress()
        effect_id = _id(mail)
        target = context.contract.consumer.deliver[mail.position]
        call = context.call(effect_id, {"to": channels.shown(target), "letter": letter.kind})
        tool = await asyncio.to_thread(delivery.DeliveryTool, target, letter, context.tool_env)
        intent = Intent(effect_id, context.id, context.contract, tool, call, EffectRole.DELIVERY)
        known = await self.store.read(effects.get, effect_id)
        if known and known.ruled_by and known.may_retry and known.settled_at:
            # Or the outbox would hold to its own doubt, and send nothing.
            await self.store.write(posts.forget_doubts, context.id, call.key, known.settled_at)
        state = await drive(self.store, intent, known)
        return Progress(pause=state if isinstance(state, Pause) else None)

    @activity.defn
    async def unsent(self, posting: DeliveryRequest) -> list[DeliveryRef]:
        """Those that were never tried, and those whose failure may have passed."""
        return await self.store.write(
            _reopen, await self.worker.run_context(posting.run_id), posting.topics
        )

    @activity.defn
    async def any_left(self, posting: DeliveryRequest) -> bool:
        return await self.store.read(
            any_left, await self.worker.run_context(posting.run_id), posting.topics
        )


def any_left(db: Session, context: RunContext, topics: list[str]) -> bool:
    sends = (effects.get(db, _id(mail)) for mail in _current_mail(db, context, topics))
    return any(map(delivery.deserves_another_try, sends))


def mail_for(context: RunContext, topics: list[str]) -> list[DeliveryRef]:
    return [
        DeliveryRef(context.id, topic, position, one_line(channels.shown(target)))
        for topic in topics
        for position, target in delivery.targets(context.contract, topic)
    ]


def _reopen(db: Session, context: RunContext, topics: list[str]) -> list[DeliveryRef]:
    runs.lock(db, context.id)
    return [
        m
        for m in _current_mail(db, context, topics)
        if delivery.reopen(db, _id(m), context.contract)
    ]


def _current_mail(db: Session, context: RunContext, topics: list[str]) -> list[DeliveryRef]:
    return mail_for(
        context, [topic for topic in topics if notifications.letter(db, context.id, topic)]
    )


def _id(mail: DeliveryRef) -> EffectId:
    return delivery.effect_id(mail.run_id, mail.topic, mail.position)
