"""Webhooks that start applied contracts. The signature is the sender's only credential."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote

from sqlmodel import Session

from perdure import service
from perdure.client.base import Resource
from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.core import charsets, signatures
from perdure.core.clock import now
from perdure.core.document import read_located
from perdure.core.errors import UsageError
from perdure.core.ids import OWNER, ProfileId, RunId
from perdure.core.labels import one_line
from perdure.core.states import RunCause
from perdure.core.text import json_or_none
from perdure.schedules import lease
from perdure.schedules.slots import Slots
from perdure.store import schedules
from perdure.store.tables import RunRow, ScheduleRow
from perdure.store.tables.arrivals import WebhookDeliveryRow

_LONGEST_ID = 200


class WebhookOutcome(StrEnum):
    STARTED = "started"
    DUPLICATE = "duplicate"
    IGNORED = "ignored"
    UNSIGNED = "unsigned"
    PAUSED = "paused"
    BUSY = "busy"


@dataclass(frozen=True)
class WebhookReceipt:
    status: WebhookOutcome
    run: RunId | None = None
    reason: str | None = None


@dataclass(frozen=True)
class WebhookDelivery:
    """What a run was started with."""

    delivery: str | None
    event: str | None
    payload: str


@dataclass(frozen=True)
class WebhookAddress:
    """What the sender of a webhook must be configured with."""

    url: str
    """Only the path, while no gateway is serving."""
    secret: str
    """The name of the variable that holds the signing secret."""


_UNSIGNED = WebhookReceipt(
    WebhookOutcome.UNSIGNED, reason="There is no webhook here with this signature."
)


class Webhooks(Resource):
    async def receive(self, name: str, headers: Mapping[str, str], body: bytes) -> WebhookReceipt:
        """Stores the run and does not wait for Temporal. `start` or the janitor starts it."""
        contract, profile = await self.store.read(self._applied, name)
        if contract is None or (hook := contract.trigger.webhook) is None:
            return _UNSIGNED
        settings = self.settings.for_profile(profile)
        if not (secret := settings.get(hook.secret_name(self.principal, name))):
            return _UNSIGNED
        if not (signed := await asyncio.to_thread(signatures.verify, secret, headers, body)):
            return _UNSIGNED
        if not (0 < len(signed.delivery) <= _LONGEST_ID and signed.delivery.isprintable()):
            cause = f"A delivery needs an id of at most {_LONGEST_ID} characters."
            raise UsageError(cause, "Send it as `webhook-id` or `X-GitHub-Delivery`.")

        def read() -> WebhookDelivery | WebhookReceipt:
            text = _text_of(body, headers.get("content-type", ""))
            payload = json_or_none(text)
            event = signed.event if signed.is_from_github else _type_of(payload)
            if signed.is_from_github and event == "ping":
                return WebhookReceipt(WebhookOutcome.IGNORED, reason="The webhook works.")
            if why := hook.mismatch(event, payload):
                return WebhookReceipt(WebhookOutcome.IGNORED, reason=why)
            return fit_to_store(WebhookDelivery(signed.delivery, event, text), contract, settings)

        found = await asyncio.to_thread(read)
        return (
            found
            if isinstance(found, WebhookReceipt)
            else await self.store.write(self._keep, name, found)
        )

    async def start(self, run_id: RunId) -> None:
        run = await self.store.read(lambda db: db.get_one(RunRow, run_id))
        if run.status.is_open:
            await (await self.client.dispatch()).start(run)

    async def trigger_of(self, prefix: str) -> WebhookDelivery | None:
        def query(db: Session) -> WebhookDelivery | None:
            row = db.get(WebhookDeliveryRow, self.find_run(db, prefix).id)
            return WebhookDelivery(row.delivery, row.event, row.payload) if row else None

        return await self.store.read(query)

    def _applied(self, db: Session, name: str) -> tuple[Contract | None, ProfileId]:
        schedule = db.get(ScheduleRow, (self.principal, name))
        if schedule is None or schedule.deleted:
            return None, self.settings.profile
        return Slots(db, schedule).contract, schedule.profile

    def _keep(self, db: Session, name: str, trigger: WebhookDelivery) -> WebhookReceipt:
        schedule = schedules.lock(db, self.principal, name)
        if schedule is None or schedule.deleted:
            return _UNSIGNED
        slots, key = Slots(db, schedule), f"delivery/{trigger.delivery}"
        if known := slots.known(key):
            return WebhookReceipt(WebhookOutcome.DUPLICATE, known.id)
        # Neither leaves a run, so that the same delivery can be sent again later.
        if slots.is_stopped(now()):
            return WebhookReceipt(WebhookOutcome.PAUSED, reason="The contract is paused.")
        if len(schedules.open_runs(db, self.principal, name)) >= lease.LONGEST_QUEUE:
            return WebhookReceipt(
                WebhookOutcome.BUSY, reason=f"{lease.LONGEST_QUEUE} runs are waiting already."
            )
        run = slots.run_for(key, RunCause.WEBHOOK, "started by a webhook")
        db.flush()
        db.add(WebhookDeliveryRow(run_id=run.id, **vars(trigger)))
        return WebhookReceipt(WebhookOutcome.STARTED, run.id)


def address_of(contract: Contract, principal: str, settings: Settings) -> WebhookAddress | None:
    if (hook := contract.trigger.webhook) is None:
        return None
    whose = "" if principal == OWNER else f"{quote(principal, safe='')}/"
    url = f"{service.gateway_url(settings) or ''}/hooks/{whose}{contract.name}"
    return WebhookAddress(url, hook.secret_name(principal, contract.name))


def payload_in(file: Path) -> WebhookDelivery:
    text = read_located(file)
    return WebhookDelivery(None, _type_of(json_or_none(text)), text)


def fit_to_store(
    trigger: WebhookDelivery, contract: Contract, settings: Settings
) -> WebhookDelivery:
    masker = settings.masker(contract.secret_names)

    def clean(text: str) -> str:
        return masker.text(text.encode(errors="replace").decode().replace("\0", ""))

    event = trigger.event and one_line(clean(trigger.event), _LONGEST_ID)
    return WebhookDelivery(trigger.delivery, event, clean(trigger.payload))


def _text_of(body: bytes, content_type: str) -> str:
    label = charsets.label_of(content_type, body)
    text = charsets.readable(body, label)
    # GitHub's default is a form with the JSON in one field.
    if content_type.startswith("application/x-www-form-urlencoded") and text.startswith("payload="):
        field = parse_qs(text, keep_blank_values=True, errors="surrogateescape")["payload"][0]
        return charsets.readable(field.encode(errors="surrogateescape"), label)
    return text


def _type_of(payload: Any) -> str | None:
    stated = payload.get("type") if isinstance(payload, dict) else None
    return stated if isinstance(stated, str) else None
