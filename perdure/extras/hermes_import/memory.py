"""The persona, and the notes of memory."""

import os
import re
from dataclasses import replace

from sqlmodel import Session

from perdure.agent.memory.notes import MemoryFull, NoteChange, NoteSet
from perdure.agent.memory.targets import FILES, LIMIT_KEYS, Target, fit_to_keep
from perdure.agent.project_context import LONGEST_FILE
from perdure.config.schema import LARGEST_MEMORY
from perdure.core.errors import UsageError
from perdure.core.ids import derived_id
from perdure.core.labels import one_line
from perdure.core.text import read_text
from perdure.extras.hermes_import.profile_import import ProfileImport

_PERSONA = "SOUL.md"
_HERMES_LIMITS: dict[Target, str] = {"memory": "memory_char_limit", "user": "user_char_limit"}


def migrate(migration: ProfileImport) -> None:
    with migration.trying(_PERSONA):
        _persona(migration)
    for target, name in FILES.items():
        with migration.trying(f"memories/{name}"):
            _notes(migration, target, migration.source.text(f"memories/{name}"))


def _persona(migration: ProfileImport) -> None:
    if not (text := migration.masker.text(migration.source.text(_PERSONA))).strip():
        return
    own = migration.settings.profile_folder / _PERSONA
    if os.path.lexists(own) and read_text(own).strip() != text.strip():
        raise UsageError(f"{own} says something else, and was kept.", "Merge the two by hand.")
    is_new = not os.path.lexists(own) and not migration.was_imported("persona")
    if is_new:
        migration.create(own, text.encode(), 0o600)
    if len(text) > LONGEST_FILE:
        migration.gap(_PERSONA, f"Only its first {LONGEST_FILE:,} characters go into a prompt.")
    migration.remember("persona")
    migration.count("persona", _PERSONA, is_new=is_new)


def _notes(migration: ProfileImport, target: Target, whole: str) -> None:
    entries = re.split(r"(?m)^[^\S\n]*§[^\S\n]*$", whole)
    texts = dict.fromkeys(fit_to_keep(each, migration.masker) for each in entries if each.strip())
    note_set, used, left = _note_set(migration, target), 0, []
    for text in texts:
        is_new = not migration.was_imported("note", target, text)
        try:
            if is_new and not migration.is_plan:
                is_new = migration.client.store.write_now(_add, note_set, text)
            elif is_new and used + len(text) > note_set.limit:
                raise MemoryFull(target, note_set.limit, used + len(text) - note_set.limit, [])
        except MemoryFull:
            left.append(text)
            continue
        used += len(text)
        migration.remember("note", target, text)
        migration.count("note", one_line(text), is_new=is_new)
    enough = min(note_set.limit + sum(map(len, left)), LARGEST_MEMORY)
    raise_it = migration.command(f"config set memory.{LIMIT_KEYS[target]} {enough}")
    for text in left:
        why = (
            f"Memory is full at {note_set.limit:,} characters. Run `{raise_it}`, and import again."
        )
        migration.gap(f"note in {FILES[target]}: {one_line(text, 60)}", why)


def _note_set(migration: ProfileImport, target: Target) -> NoteSet:
    """The set of notes to add to. In a plan, it has the limit that the import would have set."""
    note_set = NoteSet.of(migration.settings, migration.client.principal, target)
    key = f"memory.{LIMIT_KEYS[target]}"
    if migration.is_plan and any(
        item.name == key and item.is_new for item in migration.report.items
    ):
        stated = migration.config.get("memory") or {}
        return replace(note_set, limit=int(stated.get(_HERMES_LIMITS[target]) or note_set.limit))
    return note_set


def _add(db: Session, note_set: NoteSet, text: str) -> bool:
    version = derived_id("hermes", note_set.principal, note_set.profile, note_set.target, text)
    is_new = not note_set.has_made(db, version) and all(
        each.text != text for each in note_set.notes(db)
    )
    note_set.apply(db, None, text, NoteChange(version))
    return is_new
