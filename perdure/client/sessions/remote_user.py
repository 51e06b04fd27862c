"""The limits on a person who writes from a chat service, and has no shell on this machine."""

from dataclasses import dataclass
from pathlib import Path

from sqlmodel import Session

from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER
from perdure.store import pairings
from perdure.store.tables import SessionRow, TurnRow
from perdure.store.tables.pairings import PairingRow, PendingReplyRow


@dataclass(frozen=True)
class RemoteUser:
    """The sender of one message, and where it was sent."""

    pairing: PairingRow
    key: str
    """The same when the message is handled again, so that it starts nothing twice."""
    chat: str
    thread: str | None
    is_direct: bool

    @property
    def shared_in(self) -> str | None:
        return None if self.is_direct else f"{self.pairing.channel}:{self.chat}"

    @property
    def is_confined(self) -> bool:
        return self.pairing.tools is not None

    @property
    def may_change_profile(self) -> bool:
        """Only the owner in a direct chat, if the pairing limits neither tools nor profile."""
        is_owners = (self.pairing.principal, self.pairing.profile) == (OWNER, DEFAULT_PROFILE)
        return is_owners and self.is_direct and not self.is_confined

    @property
    def is_sent_replies(self) -> bool:
        """A chat service is sent the end of each turn. Any other interface follows it itself."""
        return True

    def hold_pairing(self, db: Session) -> str | None:
        """Keeps the pairing from being revoked meanwhile. Returns what the turn records of it."""
        pairings.hold(db, self.pairing.id)
        return self.pairing.id

    def pending_reply(self, turn: TurnRow) -> PendingReplyRow:
        """The row that has the turn's reply sent to this chat."""
        return PendingReplyRow(
            run_id=turn.run_id,
            session_id=turn.session_id,
            serial=turn.serial,
            pairing=self.pairing.id,
            principal=self.pairing.principal,
            channel=self.pairing.channel,
            chat=self.chat,
            thread=self.thread,
        )

    def may_open(self, session: SessionRow) -> bool:
        """A shared chat opens only its own sessions, and a confined user only their folder's."""
        if self.shared_in and session.shared_in != self.shared_in:
            return False
        return not self.is_confined or Path(session.workspace).is_relative_to(
            self.pairing.workspace
        )

    def require_model(self, name: str, settings: Settings) -> None:
        """A confined user gets only configured models: another could cost more, or name a file."""
        config = settings.config()
        offered = list(dict.fromkeys(filter(None, [config.model, *config.models])))
        if self.is_confined and name not in offered:
            raise UsageError("That model is not on offer here.", f"There is: {', '.join(offered)}")
