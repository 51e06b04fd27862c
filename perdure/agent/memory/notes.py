"""The rules for changing notes, for the tool and for a person alike. Each raises UsageError."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from sqlmodel import Session

from perdure.agent.memory.targets import LIMIT_KEYS, SUBJECTS, Target, limit_of
from perdure.config.settings import Settings
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, ProfileId, RunId, SessionId, derived_id
from perdure.store import notes
from perdure.store.tables.memory import NoteRow, NoteVersionRow


@dataclass(frozen=True)
class NoteChange:
    """One change to the notes, and where it comes from. A person's change has no run."""

    version: str
    run_id: RunId | None = None
    session_id: SessionId | None = None
    contract: str | None = None


class MemoryFull(UsageError):
    def __init__(self, target: Target, limit: int, excess: int, kept: Sequence[NoteRow]) -> None:
        super().__init__(
            f"The notes about {SUBJECTS[target]} would be {excess:,} over their limit of "
            f"{limit:,} characters.",
            "Shorten or delete some (see `perdure memory list`), or raise "
            f"`memory.{LIMIT_KEYS[target]}`.",
        )
        self.texts = [note.text for note in kept]


@dataclass(frozen=True)
class NoteSet:
    """One principal's notes of one target, under one profile."""

    principal: PrincipalId
    profile: ProfileId
    target: Target
    limit: int

    @classmethod
    def of(cls, settings: Settings, principal: PrincipalId, target: Target) -> "NoteSet":
        return cls(principal, settings.profile, target, limit_of(settings.config().memory, target))

    def notes(self, db: Session) -> Sequence[NoteRow]:
        return notes.of(db, self.principal, self.profile, self.target)

    def used(self, db: Session) -> int:
        return sum(len(note.text) for note in self.notes(db))

    def add(self, db: Session, text: str, write: NoteChange) -> NoteRow:
        """Adds a note. If one with this text exists, it returns that one instead."""
        self._lock(db)
        if same := self._with_text(db, text):
            return same
        self._require_capacity(db, len(text))
        note = NoteRow(
            id=_id_of_added(write.version),
            principal=self.principal,
            profile=self.profile,
            target=self.target,
            text=text,
            **asdict(write),
        )
        db.add(note)
        return note

    def replace(self, db: Session, seen: NoteRow, text: str, write: NoteChange) -> NoteRow:
        note = self._as_seen(db, seen)
        self._require_capacity(db, len(text) - len(note.text))
        return note.sqlmodel_update({"text": text, "updated_at": now(), **asdict(write)})

    def remove(self, db: Session, seen: NoteRow) -> None:
        db.delete(self._as_seen(db, seen))

    def has_made(self, db: Session, version: str) -> bool:
        return notes.version(db, self.principal, self.profile, version) is not None

    def apply(self, db: Session, seen: NoteRow | None, text: str | None, write: NoteChange) -> None:
        """An effect's change from `seen` to `text`, made once however often it is asked for."""
        self._lock(db)
        if self.has_made(db, write.version):
            return
        if seen and text:
            self.replace(db, seen, text, write)
        elif seen:
            self.remove(db, seen)
        elif text:
            self.add(db, text, write)
        db.add(NoteVersionRow(id=write.version, principal=self.principal, profile=self.profile))

    def take_back(self, db: Session, seen: NoteRow | None, text: str | None, version: str) -> None:
        """Reverses `apply`, unless the note has changed since."""
        self._lock(db)
        made = notes.version(db, self.principal, self.profile, version)
        if made is None or made.is_undone:
            return
        note = self._get(db, seen.id if seen else _id_of_added(version))
        if note and note.version != version:
            raise UsageError("The note was edited after this run wrote it, so it was left alone.")
        if seen is None:
            if note:
                db.delete(note)
        elif note:
            self._require_capacity(db, len(seen.text) - len(note.text))
            note.sqlmodel_update(seen.model_dump())
        elif text:
            raise UsageError("The note was deleted after this run wrote it, and stays deleted.")
        elif not self._with_text(db, seen.text):
            self._require_capacity(db, len(seen.text))
            db.add(NoteRow.model_validate(seen.model_dump()))
        made.is_undone = True

    def _lock(self, db: Session) -> None:
        notes.lock(db, self.principal, self.profile)

    def _get(self, db: Session, note_id: str) -> NoteRow | None:
        return notes.get(db, self.principal, self.profile, note_id)

    def _with_text(self, db: Session, text: str) -> NoteRow | None:
        return next((note for note in self.notes(db) if note.text == text), None)

    def _as_seen(self, db: Session, seen: NoteRow) -> NoteRow:
        self._lock(db)
        note = self._get(db, seen.id)
        if note is None or note.version != seen.version:
            raise UsageError("Someone else has just changed that note.", "Try again.")
        return note

    def _require_capacity(self, db: Session, growth: int) -> None:
        """Refuses growth past the limit. Shrinking is always allowed, in case it was lowered."""
        if growth > 0 and (excess := self.used(db) + growth - self.limit) > 0:
            raise MemoryFull(self.target, self.limit, excess, self.notes(db))


def _id_of_added(version: str) -> str:
    return derived_id("note", version)
