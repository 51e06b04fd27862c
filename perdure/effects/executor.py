"""Runs one effect: claims it, calls the tool, records the result, or recovers an open claim.

An action's check is asked before the deadline too: an answer that it happened is safe at any time,
and saves the wait. An opaque effect or a file write is settled at once if its worker is known to be
dead. Nobody is left to report the first, and the second stopped with the worker.

Cancelling an activity does not stop its effect, since Temporal also cancels after a late heartbeat
or a reset. The effect runs on and is recorded, and is interrupted only if the run's row is sealed.
"""

import asyncio
import logging
from dataclasses import dataclass, replace

from perdure.connections.errors import SignInNeeded, TokenUnavailable, TokenWithheld
from perdure.core import audit
from perdure.core.clock import seconds_until
from perdure.core.errors import PerdureError
from perdure.core.ids import random_id
from perdure.core.masking import Masker
from perdure.core.states import EffectRole, EffectState
from perdure.effects import gate, ledger, sign_in_waits
from perdure.policy.intent import Intent
from perdure.store import effects, runs
from perdure.store.database import Store, StoreUnavailable
from perdure.store.tables import ApprovalRow, EffectRow
from perdure.telemetry import calls
from perdure.tools.base import (
    FIRST_READ,
    EffectClass,
    InvocationResult,
    OutcomeUnknown,
    ToolError,
    ToolUnavailable,
    UndoKind,
)
from perdure.tools.sensitive.inventory import run_masker

log = logging.getLogger(__name__)

_TIMEOUT_MARGIN = 1.0
"""The part of the ledger's margin that is kept for a tool which overruns its time-out."""


@dataclass(frozen=True)
class Pause:
    """A wait that the workflow must make before it runs the activity again."""

    seconds: float
    why: str
    for_person: bool = False
    poll: bool = False
    """Whether the wait can end early with no signal, so that the workflow must poll."""


class Executor:
    def __init__(self, store: Store, intent: Intent) -> None:
        self.store = store
        self.intent = intent
        self.tool = intent.tool
        self.traits = intent.tool.traits_of(intent.call)
        self.retries = intent.contract.budget.retries

    @property
    def masker(self) -> Masker:
        """Returns a new masker each time, since a command can reveal more secrets."""
        return run_masker(self.intent.call.tool_env)

    async def advance(self, effect: EffectRow | None) -> EffectRow | Pause:
        """Starts from the effect's row, if it has one. Raises ToolError if it cannot be prepared.

        Returns the effect once it is settled, staged or in doubt.
        """
        state: EffectRow | Pause | None = effect
        while not isinstance(state, Pause):
            token, resend = random_id(), False
            if state is None or gate.wants_claim(state, self.intent):
                state = await self._claim(state, token)
            elif state.state is EffectState.STARTED:
                state, resend = await self._recover(state, token), True
            else:
                break
            if isinstance(state, EffectRow) and _is_held(state, token) and self._must_read(state):
                state = await self._read_first(state)
            if isinstance(state, EffectRow) and _is_held(state, token):
                state = await self._run(state, resend=resend)
        return state

    def _must_read(self, effect: EffectRow) -> bool:
        return self.traits.reads_first and FIRST_READ not in effect.prepared

    async def _read_first(self, effect: EffectRow) -> EffectRow | Pause:
        """Records what is there before the call. If that fails, the call certainly did nothing."""
        call = self.intent.call_with(effect.prepared)
        try:
            async with asyncio.timeout(self.tool.timeout(call) + _TIMEOUT_MARGIN):
                answer = await self.tool.read_first(call)
        except SignInNeeded as error:
            return await self._wait_for_sign_in(effect, error)
        except (ToolUnavailable, TokenUnavailable, OutcomeUnknown, TimeoutError) as error:
            return await self._try_later(effect, error)
        except (ToolError, TokenWithheld) as error:
            return await self.store.write(ledger.failed, effect, self._explain(error))
        answer = self.masker.data(answer)
        return await self.store.write(ledger.record_first_read, effect, self.intent, answer)

    async def _claim(self, known: EffectRow | None, token: str) -> EffectRow | Pause:
        """Prepares the call and takes it to the gate. If it may run, its row gets `token`."""
        intent = self.intent
        asks = intent.decision is not None and intent.decision.level.asks
        was_shown = known is not None and known.approval_id is not None and intent.may_act
        try:
            prepared = await self.tool.prepare(intent.call) if intent.may_act else {}
            preview = await self.tool.preview(intent.call) if asks or was_shown else None
        except ToolError as error:
            if known is None:
                # Another attempt may just have done it, which is why it cannot be done now.
                if found := await self.store.read(effects.get, intent.id):
                    return found
                raise
            await audit.if_refusal(error)
            return await self.store.write(ledger.abandon, known, self.masker.text(str(error)))
        try:
            effect = await self.store.write(
                gate.admit, intent, token, prepared, self.masker.data(preview)
            )
        except gate.EffectPending:
            return Pause(60, "another run that is doing the same thing", poll=True)
        if effect.state is EffectState.AWAITING_APPROVAL:
            approval = await self.store.read(lambda db: db.get_one(ApprovalRow, effect.approval_id))
            why = f"{approval.approver} to approve {effect.tool}"
            return Pause(seconds_until(approval.expires_at), why, for_person=True)
        return effect

    async def _run(self, effect: EffectRow, *, resend: bool) -> EffectRow | Pause:
        call = self.intent.call_with(effect.prepared)
        limit = self.tool.timeout(call) + _TIMEOUT_MARGIN
        if _time_left(effect) < limit:
            # This worker stalled after the claim. Another may be about to give up on it.
            if resend:
                return await self.store.read(lambda db: db.get_one(EffectRow, effect.id))
            why = "The worker stalled before it acted."
            return await self.store.write(ledger.failed, effect, why, may_retry=True)
        try:
            async with (
                asyncio.timeout(limit),
                calls.tool_span(self.tool, call, self.intent.role) as trace,
            ):
                result = await self.tool.run(call)
                trace(result)
        except SignInNeeded as error:
            return await self._wait_for_sign_in(effect, error, resend=resend)
        except (ToolError, TokenUnavailable, TokenWithheld) as error:
            is_unavailable = isinstance(error, ToolUnavailable | TokenUnavailable)
            # A refusal now says nothing of the earlier send. An undo can simply be asked for again.
            if resend and (is_unavailable or not self.intent.undoes):
                return await self._unknown(effect, error)
            if is_unavailable:
                return await self._try_later(effect, error)
            return await self.store.write(ledger.failed, effect, self._explain(error))
        except Exception as error:
            return await self._unknown(effect, error)
        return await self._record(effect, result)

    async def _wait_for_sign_in(
        self, effect: EffectRow, error: SignInNeeded, *, resend: bool = False
    ) -> EffectRow | Pause:
        """Raises the error, so that the run waits, or else ends an attempt that did nothing."""
        may_wait = await self._may_wait(error)
        if not resend:  # The claim of a resend stays open, for the sake of the earlier send.
            why = self._explain(error)
            effect = await self.store.write(ledger.failed, effect, why, may_retry=may_wait)
        if may_wait:
            raise error
        return await self._unknown(effect, error) if resend else effect

    async def _may_wait(self, error: SignInNeeded) -> bool:
        intent = self.intent
        return await self.store.read(sign_in_waits.may_wait, intent.run_id, intent.role, error.name)

    async def _record(self, effect: EffectRow, result: InvocationResult) -> EffectRow:
        """Stores the result. It waits out a store outage, since a retry would lack the result."""
        masked = await self._masked(effect, result)
        while True:
            try:
                return await self.store.write(ledger.done, effect, *masked, self.intent.on_done)
            except StoreUnavailable as error:
                log.warning("The result of %s is not recorded yet. %s", effect.tool, error.cause)
                await asyncio.sleep(1)

    async def _recover(self, effect: EffectRow, token: str) -> EffectRow | Pause:
        """Settles an earlier attempt's open claim, or takes it over with `token` to resend it."""
        traits = self.traits
        if traits.effect_class is EffectClass.READ:
            return await self._did_not_happen(effect, effect.reason or "It was cut off.")
        if self._must_read(effect):
            if _time_left(effect) > 0 and not ledger.holder_is_gone(effect):
                return Pause(_time_left(effect), f"an earlier attempt at {effect.tool}", poll=True)
            return await self.store.write(ledger.cut_off_in_first_read, effect)
        # Read before the check, whose "no" counts only if nothing could act after it was asked.
        could_still_act = self._could_still_act(effect)
        # The last try is not spent on a receiver that may still be busy with an earlier one.
        saves_last_try = could_still_act and 0 < effect.failed_attempts == self.retries
        if (
            self._may_resend(effect)
            and not saves_last_try
            and (current := await self.store.write(gate.readmit, self.intent, effect.token, token))
        ):
            return current

        check_error: Exception | None = None
        try:
            async with asyncio.timeout(self.tool.timeout(self.intent.call) + _TIMEOUT_MARGIN):
                result = await self.tool.check(self.intent.call_with(effect.prepared))
        except Exception as error:
            if isinstance(error, SignInNeeded) and await self._may_wait(error):
                raise
            result, check_error = None, error
        if result is not None:
            found = await self._masked(effect, result)
            return await self.store.write(ledger.found_done, effect, *found)
        if could_still_act and (self.intent.may_resend or check_error is None):
            why = f"an earlier attempt at {effect.tool} to report or time out"
            return Pause(_time_left(effect), why, poll=True)
        if check_error is None:
            why = effect.reason or "It was cut off."
            return await self._did_not_happen(effect, why + await self._clean_up(effect))
        if traits.effect_class is EffectClass.CHECKABLE and effect.failed_attempts < self.retries:
            return await self._unknown(effect, check_error)
        why = self._why_in_doubt(effect, check_error)
        wait = self.intent.contract.authority.wait
        return await self.store.write(ledger.doubt, effect, why, wait)

    async def _clean_up(self, effect: EffectRow) -> str:
        """Runs after the last attempt only. Returns a sentence about what may be left."""
        run = await self.store.read(runs.get, self.intent.run_id)
        if run.outcome is None and effect.failed_attempts <= self.retries:
            return ""
        call = self.intent.call_with(effect.prepared)
        try:
            async with asyncio.timeout(self.tool.timeout(call) + _TIMEOUT_MARGIN):
                await self.tool.clean_up(call)
        except (ToolError, PerdureError, TimeoutError) as error:
            return f" A part of it may be left. {self._explain(error)}"
        return ""

    def _may_resend(self, effect: EffectRow) -> bool:
        keyed = self.traits.effect_class is EffectClass.KEYED and self.intent.may_resend
        return (
            keyed and effect.failed_attempts <= self.retries and not self._key_has_expired(effect)
        )

    def _key_has_expired(self, effect: EffectRow) -> bool:
        """Whether the key has expired, or could while a resend is on its way."""
        age = -seconds_until(effect.claimed_at or effect.created_at)
        return age + self.tool.timeout(self.intent.call) >= self.traits.key_lifetime

    def _could_still_act(self, effect: EffectRow) -> bool:
        """Whether an earlier attempt may yet take effect, as a dead worker's request can."""
        if _time_left(effect) <= 0:
            return False
        if self.intent.role is EffectRole.DELIVERY and effect.holder is None:
            return False  # Its last try has ended, and a channel has no check that must wait.
        traits = self.traits
        # A local change dies with its worker, and for an opaque one only its worker could tell.
        ends_with_holder = (
            traits.undo is UndoKind.EXACT or traits.effect_class is EffectClass.OPAQUE
        )
        return not (ends_with_holder and ledger.holder_is_gone(effect))

    def _why_in_doubt(self, effect: EffectRow, check_error: Exception) -> str:
        what = effect.reason or "Its worker stopped before it recorded a result."
        match self.traits.effect_class:
            case EffectClass.CHECKABLE:
                return f"Its check cannot answer: {self._explain(check_error)}"
            case EffectClass.KEYED if self._key_has_expired(effect):
                return f"{what} Its key has expired, so it is not safe to send again."
            case EffectClass.KEYED if self._may_resend(effect):
                return f"{what} It was not sent again: its grant is gone, or its approval expired."
        return what

    async def _did_not_happen(
        self, effect: EffectRow, why: Exception | str, *, failed_attempt: bool = False
    ) -> EffectRow:
        may_retry = effect.failed_attempts + failed_attempt <= self.retries
        return await self.store.write(
            ledger.failed,
            effect,
            self._explain(why),
            may_retry=may_retry,
            failed_attempt=failed_attempt,
        )

    async def _unknown(self, effect: EffectRow, error: Exception) -> EffectRow | Pause:
        if not isinstance(error, OutcomeUnknown | ToolError | TimeoutError):
            log.warning("%s raised %s", effect.tool, self._explain(error))
        effect = await self.store.write(ledger.unknown, effect, self._explain(error))
        opaque = self.traits.effect_class is EffectClass.OPAQUE
        return effect if opaque else self._back_off(effect)

    async def _try_later(self, effect: EffectRow, error: Exception) -> EffectRow | Pause:
        effect = await self._did_not_happen(effect, error, failed_attempt=True)
        asked = error.retry_after if isinstance(error, ToolUnavailable) else 0
        return self._back_off(effect, asked)

    def _back_off(self, effect: EffectRow, asked: float = 0) -> EffectRow | Pause:
        if effect.state is not EffectState.STARTED and not effect.may_retry:
            return effect
        seconds = min(max(2 ** (effect.failed_attempts - 1), asked), 60)
        return Pause(seconds, f"another try at {effect.tool}")

    async def _masked(
        self, effect: EffectRow, result: InvocationResult
    ) -> tuple[InvocationResult, dict[str, str | None]]:
        changes = result.changes or {}
        try:
            if result.changes is None:
                call = self.intent.call_with(effect.prepared)
                changes = await self.tool.changes(call, result.receipt)
        except Exception as error:  # It happened, and that must be recorded whatever else fails.
            log.warning("The changes of %s are not known: %s", effect.tool, self._explain(error))
        mask = self.masker.data
        masked = replace(result, text=mask(result.text), receipt=mask(result.receipt), changes=None)
        return masked, mask(changes)

    def _explain(self, error: Exception | str) -> str:
        if isinstance(error, TimeoutError):
            error = f"{self.tool.spec.name} did not finish in time."
        elif not isinstance(error, str | ToolError | OutcomeUnknown | PerdureError):
            error = f"{type(error).__name__}: {error}"
        return self.masker.text(str(error))[:4000]


def _is_held(effect: EffectRow, token: str) -> bool:
    return effect.state is EffectState.STARTED and effect.token == token


def _time_left(effect: EffectRow) -> float:
    return seconds_until(effect.deadline) if effect.deadline else 0
