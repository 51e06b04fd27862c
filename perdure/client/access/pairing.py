"""Say which accounts in chat services may talk to the agent, as whom, and with what."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from sqlmodel import Session, col, delete, select

from perdure.client.base import Resource, principal_named
from perdure.config.settings import Settings
from perdure.core.errors import NotFound, UsageError, did_you_mean
from perdure.core.ids import OWNER, PrincipalId, ProfileId, RunId, derived_id, random_id
from perdure.core.states import RunStatus
from perdure.effects import lifecycle
from perdure.registry.built_in import built_in
from perdure.schedules import slots
from perdure.store import pairings, runs, schedules, sessions
from perdure.store.tables import EffectRow, RunRow, TurnRow
from perdure.store.tables.pairings import PairingRequestRow, PairingRow
from perdure.store.tables.sign_ins import SignInRow
from perdure.tools.available_tools import load_available_tools

LEAST_TOOLS = (
    *("files", "memory", "session_search", "todo", "clarify", "delegate_task"),
    *("remind", "list_jobs", "change_job", "send_file"),
)
"""The default tools of a paired account. They reach only its own workspace and rows."""

_REVOKED = "The pairing that it came from was revoked."
_SHORTEST_PREFIX = 4


@dataclass(frozen=True)
class PairingView:
    state: Literal["pending", "paired", "revoked"]
    channel: str
    account: str
    name: str
    """The display name, which the account's holder chose and so proves nothing."""
    id: str | None = None
    code: str | None = None
    expires_at: datetime | None = None
    principal: str | None = None
    profile: str | None = None
    workspace: str | None = None
    tools: list[str] | None = None
    """For a paired account, None is all of the profile's."""


@dataclass(frozen=True)
class Revocation:
    pairing: PairingView
    cancelled: list[RunId] = field(default_factory=list)
    paused: list[str] = field(default_factory=list)


class Pairings(Resource):
    async def all(self) -> list[PairingView]:
        """Every pairing and pairing request. Those that wait for approval come first."""
        self._require_owner()
        return await self.store.read(
            lambda db: [
                *map(_pending, pairings.pairing_requests(db)),
                *map(_view, pairings.everyone(db)),
            ]
        )

    async def waiting(self, code: str) -> PairingView:
        """The account that has this code. Raises NotFound."""
        self._require_owner()
        if (found := await self.store.read(pairings.find_pairing_request, code)) is None:
            raise _unknown_code(code)
        return _pending(found)

    async def approve(
        self,
        code: str,
        *,
        principal: str | None = None,
        profile: str | None = None,
        workspace: Path | None = None,
        tools: Sequence[str] = (),
        all_tools: bool = False,
    ) -> PairingView:
        """Pairs the account that has this code. `tools` are added to `LEAST_TOOLS`."""
        self._require_owner()
        settings = self.settings.for_profile(profile or self.settings.profile)
        settings.require_profile()
        named = None if principal is None else principal_named(principal)
        if workspace and not workspace.is_dir():
            raise UsageError(f"{workspace} is not a folder.", "Name one as the workspace.")
        if tools:
            await asyncio.to_thread(_require_offered, settings, self.principal, tools)

        def change(db: Session) -> PairingView:
            if (pairing_request := pairings.take_pairing_request(db, code)) is None:
                raise _unknown_code(code)
            who = named or principal_named(f"{pairing_request.channel}:{pairing_request.account}")
            own = f"workspaces/{derived_id(who, settings.profile)}"
            if not workspace:
                settings.folder("workspaces")
            pairing = PairingRow(
                **pairing_request.model_dump(include={"channel", "account", "name", "chat"}),
                id=random_id(),
                principal=who,
                profile=settings.profile,
                workspace=str((workspace or settings.folder(own)).resolve()),
                tools=None if all_tools else list(dict.fromkeys([*LEAST_TOOLS, *tools])),
            )
            db.add(pairing)
            return _view(pairing)

        return await self.store.write(change)

    async def revoke(self, name: str) -> Revocation:
        """Revokes by id, `CHANNEL:ACCOUNT` or pending code.

        The janitor wakes the runs that it cancels.
        """
        self._require_owner()
        return await self.store.write(_revoke, name)

    def _require_owner(self) -> None:
        if self.principal != OWNER:
            raise UsageError("Only the owner can see or change pairings.", "Leave out `--as`.")


def web_workspace(principal: PrincipalId, profile: ProfileId) -> Path:
    """The folder, within the home, of the chats and jobs that a person makes in the web app.

    The owner's is apart from that of a limited account which is paired as the owner.
    """
    apart = (sessions.WEB_APP,) if principal == OWNER else ()
    return Path("workspaces", derived_id(*apart, principal, profile))


def _unknown_code(code: str) -> NotFound:
    fix = "A code lasts an hour and works once. See `perdure pairing list`."
    return NotFound(f"No account waits with the code {code[:80]!r}.", fix)


def _require_offered(settings: Settings, principal: PrincipalId, names: Sequence[str]) -> None:
    known_tools = load_available_tools(settings, principal=principal)
    offered = known_tools.expand(*settings.config().chat.tools)
    for name in names:
        if not {*known_tools.expand(name)} & {*offered}:
            fix = did_you_mean(name, offered) or "Its tools are set by `chat.tools`."
            raise UsageError(f"The profile `{settings.profile}` has no tool `{name[:80]}`.", fix)


def _revoke(db: Session, name: str) -> Revocation:
    if pairing_request := pairings.take_pairing_request(db, name):
        return Revocation(
            PairingView(
                "revoked", pairing_request.channel, pairing_request.account, pairing_request.name
            )
        )
    matches = [
        each
        for each in pairings.everyone(db)
        if name in (each.account, f"{each.channel}:{each.account}")
        or (len(name) >= _SHORTEST_PREFIX and each.id.startswith(name))
    ]
    pairing = runs.only(matches, "pairing", name, "perdure pairing list")
    view = _view(pairing, "revoked")
    pairings.remove(db, pairing.id)
    if pairing.principal != OWNER:
        db.exec(delete(SignInRow).where(col(SignInRow.principal) == pairing.principal))
    jobs = _jobs_of(db, pairing)
    cancelled = [run.id for run in runs.still_open(db) if _came_from(db, run, pairing, jobs)]
    for run_id in cancelled:
        lifecycle.decided(db, lifecycle.seal(db, run_id, RunStatus.CANCELLED, reason=_REVOKED))
    for job in jobs:
        if schedule := schedules.lock(db, pairing.principal, job):
            slots.pause(schedule, _REVOKED)
    return Revocation(view, cancelled, jobs)


def _jobs_of(db: Session, pairing: PairingRow) -> list[str]:
    """The jobs that a pairing scheduled.

    If it was the last account of a principal that pairing made, they are all of that principal's
    jobs.
    """
    applied = sorted(each.contract for each in schedules.applied(db, pairing.principal))
    channel, colon, _ = pairing.principal.partition(":")
    is_of_a_chat = colon and (channel == pairing.channel or channel in built_in("chat"))
    if is_of_a_chat and not pairings.of_principal(db, pairing.principal):
        return applied
    calls = select(EffectRow).join(TurnRow, col(TurnRow.run_id) == EffectRow.run_id)
    calls = calls.where(
        TurnRow.pairing == pairing.id, col(EffectRow.tool).in_(["schedule", "remind"])
    )
    made = [(c.prepared | c.arguments).get("name") for c in db.exec(calls) if c.claimed_at]
    return [name for name in applied if name in made]


def _came_from(db: Session, run: RunRow, pairing: PairingRow, jobs: list[str]) -> bool:
    if run.principal != pairing.principal or run.outcome:
        return False
    return (
        db.get_one(TurnRow, run.id).pairing == pairing.id
        if run.session_id
        else run.contract in jobs
    )


def _pending(pairing_request: PairingRequestRow) -> PairingView:
    known = pairing_request.model_dump(include={"channel", "account", "name", "code", "expires_at"})
    return PairingView("pending", **known)


def _view(pairing: PairingRow, state: Literal["paired", "revoked"] = "paired") -> PairingView:
    return PairingView(state, **pairing.model_dump(exclude={"chat", "created_at"}))
