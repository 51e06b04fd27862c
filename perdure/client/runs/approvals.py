"""Approvals and grants."""

import asyncio
import re
import time
from dataclasses import dataclass, replace
from datetime import timedelta

from sqlmodel import Session

from perdure.client.base import Resource
from perdure.client.runs import views
from perdure.client.runs.resource import Runs
from perdure.client.runs.views import ApprovalView, GrantView
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.errors import NotFound, UsageError, did_you_mean
from perdure.core.ids import OWNER, short
from perdure.core.states import ApprovalScope, ApprovalState
from perdure.effects import approvals
from perdure.policy import grants
from perdure.store import effects, runs
from perdure.store.database import take_turns
from perdure.store.paging import Cursor
from perdure.store.tables import ApprovalRow, EffectRow
from perdure.tools import tool_names
from perdure.tools.available_tools import AvailableTools, load_available_tools

LONGEST_REASON = 10_000

_SECONDS_FOR_THE_CHECK = 10
_POLL_SECONDS = 0.05


def checked_reason(why: str | None, settings: Settings) -> str | None:
    """Checks the length of a person's reason, and masks the secrets in it."""
    if why and len(why) > LONGEST_REASON:
        raise UsageError(f"A reason may have {LONGEST_REASON:,} characters.", "Shorten it.")
    return settings.masker().text(why or "").strip() or None


@dataclass(frozen=True)
class AnsweredApproval(ApprovalView):
    """An approval just after it was answered."""

    is_repeat: bool
    """The same answer had been given before, by `answered_by`."""
    has_started: bool = False
    """The run has found the call to be as it was shown, and has begun it."""

    @property
    def is_denied(self) -> bool:
        return self.state is ApprovalState.DENIED

    @property
    def remarks(self) -> list[str]:
        """Sentences to say after "Approved", "Denied" or "Answered"."""
        remarks = [f"{self.answered_by} had given the same answer already."] * self.is_repeat
        if self.is_denied and self.denial_ends_run:
            remarks.append("The run cannot go on without it, and fails.")
        elif not (self.is_denied or self.has_started or self.tool == tool_names.CLARIFY):
            remarks.append("It has not started yet, and will only if it is still as shown.")
        return remarks


class Approvals(Resource):
    async def pending(self) -> list[ApprovalView]:
        def query(db: Session) -> list[ApprovalView]:
            found = effects.approvals(db, self.principal)
            return [views.approval_view(db, *pair, self.principal) for pair in found]

        return await self.store.read(query)

    async def answered(self, *, limit: int, after: Cursor | None = None) -> list[ApprovalView]:
        """Those that the principal asked for or could answer, the latest answer first."""

        def query(db: Session) -> list[ApprovalView]:
            found = effects.answered_approvals(db, self.principal, limit=limit, after=after)
            return [views.approval_view(db, *pair, self.principal) for pair in found]

        return await self.store.read(query)

    async def get(self, prefix: str) -> ApprovalView:
        """One that the principal asked for or may answer, pending or not."""

        def query(db: Session) -> ApprovalView:
            found = effects.approvals(db, self.principal, prefix=prefix)
            pair = runs.only(found, "approval", prefix, "perdure approvals list")
            return views.approval_view(db, *pair, self.principal)

        return await self.store.read(query)

    async def answer(
        self,
        prefix: str,
        *,
        approved: bool,
        why: str | None = None,
        scope: ApprovalScope = ApprovalScope.ONCE,
    ) -> AnsweredApproval:
        """For a question, `why` is the answer. `approve` also learns whether a yes took effect."""
        reason = checked_reason(why, self.settings)

        def change(db: Session) -> AnsweredApproval:
            began = now()
            approval, effect = approvals.answer(
                db, self.principal, prefix, approved=approved, reason=reason, scope=scope
            )
            view = views.approval_view(db, approval, effect, self.principal)
            return AnsweredApproval(**vars(view), is_repeat=(approval.answered_at or began) < began)

        given = await self.store.write(change)
        await self.client.wake(given.run)
        return given

    async def approve(
        self, prefix: str, *, scope: ApprovalScope = ApprovalScope.ONCE
    ) -> AnsweredApproval:
        """Approves, and waits briefly for the run to check the call again, as only a worker can.

        Raises UsageError if the run refuses it, as when its file has changed since the diff.
        """
        given = await self.answer(prefix, approved=True, scope=scope)
        has_worker = await Runs(self.client).no_worker_notice(given.run) is None
        deadline = time.monotonic() + _SECONDS_FOR_THE_CHECK * has_worker
        while not (has_started := await self.store.read(_has_started, given, scope)):
            if time.monotonic() >= deadline:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return replace(given, has_started=has_started)


def _has_started(db: Session, given: ApprovalView, scope: ApprovalScope) -> bool:
    """Raises UsageError if it never will."""
    state = db.get_one(ApprovalRow, given.id).state
    if state in (ApprovalState.APPROVED, ApprovalState.USED):
        return state is ApprovalState.USED
    cause = f"{given.tool} was not done. {db.get_one(EffectRow, given.effect).reason or ''}".strip()
    if scope is not ApprovalScope.ONCE:
        cause += f" The standing approval of {given.covered_calls} is recorded."
    raise UsageError(cause, f"To see what the run does next: perdure runs watch {short(given.run)}")


class Grants(Resource):
    async def in_force(self, contract: str | None = None) -> list[GrantView]:
        found = await self.store.read(grants.in_force, self.principal)
        return [
            views.grant_view(g) for g in found if not contract or g.contract in (contract, None)
        ]

    async def record(
        self,
        tool: str,
        contract: str | None,
        *,
        revoked: bool = False,
        lifetime: timedelta | None = None,
    ) -> list[GrantView]:
        """Grants or revokes a tool or a toolset, for one contract or for all."""
        for name in filter(None, (tool, contract)):
            if not re.fullmatch(r"[\w-]{1,128}|chat\.[\w-]{1,64}", name, re.ASCII):
                raise UsageError(
                    f"{name[:80]!r} is not the name of a tool or a contract.",
                    "See `perdure grants list`. A contract goes by its name, not by its file.",
                )
        names = (await asyncio.to_thread(self._known_tools)).expand(tool)
        if tool not in (*names, *tool_names.toolsets()):
            names.append(tool)  # For the tools that join it later.
        expires_at = now() + lifetime if lifetime else None

        def change(db: Session) -> list[GrantView]:
            return [
                views.grant_view(
                    grants.record(
                        db, self.principal, contract, name, revoked=revoked, expires_at=expires_at
                    )
                )
                for name in names
            ]

        return await self.store.write(change)

    async def withdraw(self, grant_id: str) -> GrantView:
        """Revokes a grant's tool. A standing approval is only ended, with its tool's others."""
        seen = await self._get(grant_id)

        def end_standing(db: Session) -> None:
            take_turns(db, f"grants of {self.principal}")
            last = effects.latest_grant(db, self.principal, seen.contract, seen.tool)
            if last and any(each.id == seen.id for each in grants.in_force(db, self.principal)):
                scope = self.principal, seen.contract, seen.tool
                grants.record(db, *scope, revoked=last.revoked, expires_at=last.expires_at)

        if seen.covers:
            await self.store.write(end_standing)
        else:
            await self.record(seen.tool, seen.contract, revoked=True)
        return seen

    @property
    def may_restore(self) -> bool:
        """Another principal's revocation may be a limit that the owner set."""
        return self.principal == OWNER

    async def restore(self, grant_id: str) -> GrantView:
        """Lifts a revocation or an expiry, for a person who may have no access to the home."""
        seen = await self._get(grant_id)
        if not self.may_restore:
            raise UsageError("Only the owner can grant a tool again.", "Ask them.")
        last = await self.store.read(effects.latest_grant, self.principal, seen.contract, seen.tool)
        if last and (last.revoked or grants.has_expired(last)):
            if last.id != seen.id:
                raise UsageError("That grant has changed since you saw it.", "Look at it again.")
            await self.record(seen.tool, seen.contract)
        return seen

    async def _get(self, grant_id: str) -> GrantView:
        known = await self.store.read(effects.grants, self.principal)
        if found := [grant for grant in known if grant.id == grant_id]:
            return views.grant_view(found[0])
        raise NotFound("There is no such grant.", "See `perdure grants list`.")

    async def unknown_name_warnings(self, tool: str, contract: str | None) -> list[str]:
        """Warnings for names that no run has used. A misspelt revocation would protect nothing."""
        known = await self.store.read(effects.grants, self.principal)
        known_tools = await asyncio.to_thread(self._known_tools)
        tools = {*known_tools.tools, *known_tools.sets, *(grant.tool for grant in known)}
        contracts = {grant.contract for grant in known if grant.contract}
        return [
            f"No run has used a {noun} named `{name}`. {did_you_mean(name, names) or ''}".strip()
            for noun, name, names in (("tool", tool, tools), ("contract", contract, contracts))
            if name and name not in names
        ]

    def _known_tools(self) -> AvailableTools:
        return load_available_tools(self.settings, principal=self.principal)
