"""The conversations and rights of a person who is signed in to the web app."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path

from sqlmodel import Session, col, select

from perdure.client.access.authors import is_author
from perdure.client.access.pairing import LEAST_TOOLS, web_workspace
from perdure.client.facade import Client
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.remote_user import RemoteUser
from perdure.client.skills import OwnSkills, Skills
from perdure.config.settings import Settings
from perdure.core.errors import NotFound, UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER, ProfileId, SessionId, derived_id
from perdure.store import pairings, sessions
from perdure.store.tables import SessionRow
from perdure.store.tables.pairings import PairingRow


@dataclass(frozen=True)
class WebUser(RemoteUser):
    """Its `pairing` only states the rights, and is not stored."""

    paired_as: str | None = None
    """The stored pairing whose rights those are. Revoking that one cancels the turns."""

    @property
    def is_sent_replies(self) -> bool:
        return False

    def hold_pairing(self, db: Session) -> str | None:
        if self.paired_as:
            pairings.hold(db, self.paired_as)
        return self.paired_as or (self.pairing.id if self.is_confined else None)

    def may_continue(self, session: SessionRow) -> bool:
        """Never a group's, since what is typed here would inform the answers to the group."""
        if session.shared_in:
            return False
        is_in_profile = self.may_change_profile or session.profile == self.pairing.profile
        return is_in_profile and self.may_open(session) and not session.is_deleted


@dataclass(frozen=True)
class ListedSession:
    id: SessionId
    title: str
    profile: ProfileId
    is_open: bool
    updated_at: datetime


async def listed(client: Client, limit: int) -> list[ListedSession]:
    """The conversations that the person may continue, the one that was used last first."""
    query = select(SessionRow).where(
        SessionRow.principal == client.principal, SessionRow.next_step + SessionRow.turn_count > 1
    )

    def read(db: Session) -> list[ListedSession]:
        users = _users(db, client, "")
        newest = query.order_by(col(SessionRow.updated_at).desc())
        with db.exec(newest.execution_options(yield_per=limit)) as rows:
            own = (row for row in rows if any(user.may_continue(row) for user in users))
            found = list(islice(own, limit))
        return [
            ListedSession(
                row.id,
                row.title,
                row.profile,
                bool(sessions.open_turns(db, row.id)),
                row.updated_at,
            )
            for row in found
        ]

    return await client.store.read(read)


async def start(client: Client, key: str) -> ActiveSession:
    """A conversation that the first message will make. `key` is that message's own id."""
    if not (users := await client.store.read(_users, client, key)):
        if ":" in client.principal:
            raise UsageError("This account is no longer paired.", "Ask the owner to pair it again.")
        fix = "The owner can add your name to `serve.chat_users`."
        raise UsageError("You have not been given the use of the chat.", fix)
    pairing = users[0].pairing
    there = client.acting_as(client.principal, pairing.profile)
    there.settings.require_profile()
    if not users[0].paired_as:
        there.settings.folder("workspaces")
        Path(pairing.workspace).mkdir(mode=0o700, exist_ok=True)
    return ActiveSession(there, Path(pairing.workspace), remote=users[0])


async def resume(client: Client, session: str, key: str = "") -> ActiveSession:
    """Raises NotFound unless it is theirs, and they may continue it."""

    def read(db: Session) -> ActiveSession:
        row = sessions.find(db, client.principal, None, session)
        for user in _users(db, client, key):
            if user.may_continue(row):
                there = client.acting_as(client.principal, row.profile)
                workspace, off = Path(row.workspace), {*row.tools_off}
                return ActiveSession(there, workspace, row.model, row.id, off, remote=user)
        raise NotFound("That session cannot be opened from here.")

    return await client.store.read(read)


async def profiles(client: Client) -> list[ProfileId]:
    """Those in which the person's conversations can be."""
    if client.principal == OWNER:
        return client.settings.profiles()
    users = await client.store.read(_users, client, "")
    return list(dict.fromkeys(user.pairing.profile for user in users)) or [DEFAULT_PROFILE]


async def skills(client: Client) -> Skills:
    """With the shared ones only if the person's conversations in this profile can read them."""
    if client.principal == OWNER:
        return client.skills
    for user in await client.store.read(_users, client, ""):
        if user.pairing.profile == client.settings.profile:
            active = ActiveSession(client, Path(user.pairing.workspace), remote=user)
            if "skill_view" in await asyncio.to_thread(active.conversations.tools):
                return client.skills
    return OwnSkills(client)


def needs_no_pairing(settings: Settings, principal: str) -> bool:
    """A sign-in is not enough: it may have been given only to read reports, which costs nothing."""
    named = settings.for_profile(DEFAULT_PROFILE).config().serve.chat_users
    return principal in named or is_author(settings, principal)


def _users(db: Session, client: Client, key: str) -> list[WebUser]:
    """The owner has every right. Anyone else has those of their pairings, or of a guest."""
    principal = client.principal

    def user(
        profile: ProfileId, workspace: str, tools: list[str] | None, of: str | None
    ) -> WebUser:
        rights = PairingRow(
            id=derived_id(sessions.WEB_APP, principal),
            channel=sessions.WEB_APP,
            account=principal,
            name=principal,
            chat=principal,
            principal=principal,
            profile=profile,
            workspace=workspace,
            tools=tools,
        )
        return WebUser(rights, key, principal, None, is_direct=True, paired_as=of)

    paired = [] if principal == OWNER else pairings.of_principal(db, principal)
    # A name like `telegram:1001` was made by a pairing, and has no rights once that is revoked.
    if paired or ":" in principal or not needs_no_pairing(client.settings, principal):
        return [user(each.profile, each.workspace, each.tools, each.id) for each in paired]
    folder = client.settings.home.resolve() / web_workspace(principal, DEFAULT_PROFILE)
    return [
        user(DEFAULT_PROFILE, str(folder), None if principal == OWNER else [*LEAST_TOOLS], None)
    ]
