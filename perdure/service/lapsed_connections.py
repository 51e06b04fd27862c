"""Sends one link for each connection that runs wait for, and wakes them after the sign-in."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from sqlmodel import Session

from perdure import channels
from perdure.activities.payloads import DeliveryRequest
from perdure.connections import redirects, sign_in
from perdure.connections.connection import LINK_LIFETIME, Connection
from perdure.connections.errors import TokenUnavailable
from perdure.contracts.model import Contract
from perdure.core.clock import now
from perdure.core.errors import PerdureError
from perdure.core.ids import RunId, derived_id
from perdure.core.states import EffectState
from perdure.effects import delivery, sign_in_waits
from perdure.schedules import notifications
from perdure.service.temporal.dispatch import Dispatch
from perdure.store import connections, effects, pairings, runs
from perdure.store.database import StoreUnavailable
from perdure.store.tables import EffectRow, RunRow
from perdure.store.tables.connections import ConnectionRow, ConnectionWaitRow
from perdure.store.tables.pairings import PendingReplyRow

log = logging.getLogger(__name__)

_TIME_TO_MAKE_A_LINK = timedelta(minutes=2)
"""If the sign-in server is down for longer, the owner is told without a link."""
_SECONDS_BETWEEN_TRIES = 60
_IN_CHAT = RunId("paired chat")
"""In place of a run, for a link that went straight to its owner."""


class LapsedConnections:
    def __init__(self, dispatch: Dispatch) -> None:
        self._dispatch, self._store = dispatch, dispatch.store
        self._listeners: dict[str, redirects.Listener] = {}
        self._next_try_in_chat = 0.0

    async def sweep(self) -> bool:
        """Returns whether any run waits. Each step is safe to repeat, in several workers."""
        found = await self._store.read(_with_waits)
        await self._listen({redirects.local_origin(row.link or "") for row, _ in found})
        steps = [self._advance(row, waits) for row, waits in found if waits]
        for error in filter(None, await asyncio.gather(*steps, return_exceptions=True)):
            raise error  # Only now, so that one connection does not hold up the others.
        return bool(steps)

    async def close(self) -> None:
        await self._listen(set())

    async def _advance(self, row: ConnectionRow, waits: list[ConnectionWaitRow]) -> None:
        if not row.problem:
            for wait in waits:
                run = await self._store.write(sign_in_waits.release, wait)
                await self._dispatch.wake_after_sign_in(run)
        elif row.link_made_at is None or now() - row.link_made_at > LINK_LIFETIME / 2:
            await self._make_link(row, waits[0])
        else:
            await self._send_link(row, waits)

    async def _make_link(self, row: ConnectionRow, oldest: ConnectionWaitRow) -> None:
        settings = self._dispatch.settings.for_profile(row.profile)
        connection = Connection(settings, self._store, row.principal, row.name)
        try:
            kind, oauth = await sign_in.usual_settings(connection)
            oauth = replace(oauth, redirect_uri=redirects.with_port(oauth.redirect_uri))
            link = await sign_in.begin(connection, kind, oauth)
        except Exception as error:  # The owner must be told, whatever a plugin's flow raises.
            is_passing = isinstance(error, TokenUnavailable | StoreUnavailable)
            if is_passing and now() - oldest.since < _TIME_TO_MAKE_A_LINK:
                return
            log.warning("No sign-in link could be made for %s: %s", row.name, error)
            link = ""
        await self._store.write(connections.set_link, row, link)

    async def _send_link(self, row: ConnectionRow, waits: list[ConnectionWaitRow]) -> None:
        """It goes to the targets of the first run that has any. If those fail, to the next's."""
        if await self._store.read(_is_sent, row, waits):
            return
        if sender := await self._store.read(_next_sender, row, waits):
            if await self._store.write(connections.choose_sender, row, sender.id):
                topic = notifications.topic_of_link(row)
                await self._dispatch.post(sender, DeliveryRequest(sender.id, [topic]))
        elif self._next_try_in_chat < time.monotonic():
            await self._send_in_chat(row, waits[0].run_id)

    async def _send_in_chat(self, row: ConnectionRow, run_id: RunId) -> None:
        """For a job with no target, or whose only one is the mailbox that has lapsed."""
        topic = notifications.topic_of_link(row)
        settings = self._dispatch.settings.for_profile(row.profile)
        notice = await self._store.read(notifications.build, run_id, topic)
        if notice is None:
            return
        accounts = await self._store.read(pairings.of_principal, row.principal)
        for paired in (each for each in accounts if each.may_sign_in):
            target, key = f"{paired.channel}:{paired.account}", derived_id(paired.id, topic)
            try:
                with suppress(channels.MaybeDelivered):
                    channel = await asyncio.to_thread(
                        channels.open_channel, target, settings.home, {}, settings, self._store
                    )
                    await channel.send(notice, key)
            except (channels.Undelivered, PerdureError):
                self._next_try_in_chat = time.monotonic() + _SECONDS_BETWEEN_TRIES
            else:
                await self._store.write(connections.choose_sender, row, _IN_CHAT)
                return

    async def _listen(self, origins: set[str | None]) -> None:
        """A port that is taken is tried again, since `perdure connect` may hold it for a while."""
        for origin in self._listeners.keys() - origins:
            await self._listeners.pop(origin).close()
        for wanted in filter(None, origins):
            listener = self._listeners.setdefault(wanted, redirects.Listener(wanted, self._finish))
            await listener.start()

    async def _finish(self, final_url: str) -> str:
        connection = await sign_in.finish(self._dispatch.settings, self._store, final_url)
        return f"{connection.name} is connected. You can close this page."


def _with_waits(db: Session) -> list[tuple[ConnectionRow, list[ConnectionWaitRow]]]:
    """The connections that have a link or are waited for, each with its waits, oldest first."""
    waits = connections.waits(db)
    pairs = (
        (row, [wait for wait in waits if (wait.principal, wait.name) == (row.principal, row.name)])
        for row in connections.of(db)
    )
    return [(row, own) for row, own in pairs if own or row.link]


def _is_sent(db: Session, row: ConnectionRow, waits: list[ConnectionWaitRow]) -> bool:
    """Whether the link is on its way, or has arrived. A chat shows it to a turn that waits."""
    if row.link_sent_by == _IN_CHAT or any(db.get(PendingReplyRow, w.run_id) for w in waits):
        return True
    sender = db.get(RunRow, row.link_sent_by) if row.link_sent_by else None
    sends = _sends(db, sender, notifications.topic_of_link(row)) if sender else []
    return any(send and (send.may_retry or send.state is not EffectState.FAILED) for send in sends)


def _next_sender(db: Session, row: ConnectionRow, waits: list[ConnectionWaitRow]) -> RunRow | None:
    """The run that was chosen, until its sends have begun, or else the oldest untried one."""
    in_order = sorted(waits, key=lambda wait: wait.run_id != row.link_sent_by)
    waiting, topic = (runs.get(db, w.run_id) for w in in_order), notifications.topic_of_link(row)
    return next((run for run in waiting if not all(_sends(db, run, topic))), None)


def _sends(db: Session, run: RunRow, topic: str) -> list[EffectRow | None]:
    """For each of the run's targets, its send of the link, if that has begun."""
    contract = Contract.model_validate(runs.with_version(db, run.id)[1].body)
    targets = [] if run.dry_run else delivery.targets(contract, topic)
    return [effects.get(db, delivery.effect_id(run.id, topic, at)) for at, _ in targets]
