"""Read and correct what the agent remembers."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, cast

from sqlmodel import Session

from perdure.agent.memory.notes import NoteChange, NoteSet
from perdure.agent.memory.targets import FILES, Target, fit_to_keep, joined
from perdure.client.base import Resource
from perdure.core.errors import EditConflict, PerdureError, UsageError
from perdure.core.ids import derived_id, random_id
from perdure.core.text import write_text
from perdure.store import notes, vacuum
from perdure.store.tables.memory import NoteRow


@dataclass(frozen=True)
class NoteOrigin:
    """Who gave a note its present text."""

    kind: Literal["person", "session", "run"]
    principal: str
    session: str | None
    run: str | None
    contract: str | None


@dataclass(frozen=True)
class NoteView:
    id: str
    target: Target
    text: str
    origin: NoteOrigin
    created_at: datetime
    updated_at: datetime

    @property
    def revision(self) -> str:
        """Given as `seen`, it keeps an edit or a deletion from losing a later change."""
        return derived_id(self.text)


@dataclass(frozen=True)
class ExportedNotes:
    target: Target
    file: Path
    notes: int


class Memory(Resource):
    async def all(self, target: Target | None = None) -> list[NoteView]:
        kept = await self.store.read(notes.of, self.principal, self.settings.profile, target)
        return [self._view(note) for note in kept]

    async def add(self, text: str, target: Target = "memory") -> NoteView:
        text = fit_to_keep(text, self.settings.masker())
        note_set = NoteSet.of(self.settings, self.principal, target)
        return self._view(await self.store.write(note_set.add, text, NoteChange(random_id())))

    async def edit(self, prefix: str, text: str, *, seen: str | None = None) -> NoteView:
        text = fit_to_keep(text, self.settings.masker())

        def change(db: Session) -> NoteRow:
            if (note := self._hold(db, prefix)).text != text:
                self._require_unchanged(note, seen)
            note_set = NoteSet.of(self.settings, self.principal, cast(Target, note.target))
            return note_set.replace(db, note, text, NoteChange(random_id()))

        return self._view(await self.store.write(change))

    async def delete(self, *prefixes: str, seen: str | None = None) -> list[NoteView]:
        """Deletes all of the notes, or none if one is not found."""

        def change(db: Session) -> list[NoteView]:
            found = {note.id: note for note in (self._hold(db, prefix) for prefix in prefixes)}
            for note in found.values():
                self._require_unchanged(note, seen)
                db.delete(note)
            return [self._view(note) for note in found.values()]

        gone = await self.store.write(change)
        await self.scrub()
        return gone

    async def scrub(self) -> None:
        """Rids a SQLite file of the bytes that deleted notes leave in it."""
        url = self.store.engine.url
        try:
            if url.get_backend_name() == "sqlite":
                await asyncio.to_thread(vacuum.scrub, Path(str(url.database)))
        except PerdureError as error:
            fix = "The notes are deleted. The next deletion clears the file, if nothing holds it."
            raise PerdureError(error.cause, fix) from error

    async def export(self, folder: Path, *, overwrite: bool = False) -> list[ExportedNotes]:
        kept = await self.all()
        texts = {target: [n.text for n in kept if n.target == target] for target in FILES}
        files = {target: folder.absolute() / name for target, name in FILES.items()}
        try:
            for target, file in files.items():
                if not overwrite and file.exists() and not _holds(file, joined(texts[target])):
                    fix = "Name another folder, or add --force to replace it."
                    raise UsageError(f"{file} is there already, and differs.", fix)
            folder.mkdir(parents=True, exist_ok=True)
            for target, file in files.items():
                write_text(file, joined(texts[target]))
        except OSError as error:
            cause = f"The notes cannot be written to {folder}: {error.strerror}."
            raise UsageError(cause, "Name a folder that you can write to.") from None
        return [ExportedNotes(target, file, len(texts[target])) for target, file in files.items()]

    def _hold(self, db: Session, prefix: str) -> NoteRow:
        notes.lock(db, self.principal, self.settings.profile)
        return notes.find(db, self.principal, self.settings.profile, prefix)

    def _require_unchanged(self, note: NoteRow, seen: str | None) -> None:
        if seen not in (None, self._view(note).revision):
            cause = "The note has changed since you saw it, so it was left as it is."
            raise EditConflict(cause, "Read it as it is now, and try again.")

    def _view(self, note: NoteRow) -> NoteView:
        origin = NoteOrigin(
            kind="session" if note.session_id else "run" if note.run_id else "person",
            principal=note.principal,
            session=note.session_id,
            run=note.run_id,
            contract=note.contract,
        )
        text, target = self.settings.masker().text(note.text), cast(Target, note.target)
        return NoteView(note.id, target, text, origin, note.created_at, note.updated_at)


def _holds(file: Path, text: str) -> bool:
    data = text.encode()
    return file.stat().st_size == len(data) and file.read_bytes() == data
