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


def bring(move: ProfileImport) -> None:
    with move.trying(_PERSONA):
        _persona(move)
    for target, name in FILES.items():
        with move.trying(f"memories/{name}"):
            _notes(move, target, move.source.text(f"memories/{name}"))


def _persona(move: ProfileImport) -> None:
    if not (text := move.masker.text(move.source.text(_PERSONA))).strip():
        return
    own = move.settings.profile_folder / _PERSONA
    if os.path.lexists(own) and read_text(own).strip() != text.strip():
        raise UsageError(f"{own} says something else, and was kept.", "Merge the two by hand.")
    is_new = not os.path.lexists(own) and not move.was_imported("persona")
    if is_new:
        move.create(own, text.encode(), 0o600)
    if len(text) > LONGEST_FILE:
        move.gap(_PERSONA, f"Only its first {LONGEST_FILE:,} characters go into a prompt.")
    move.remember("persona")
    move.count("persona", _PERSONA, is_new=is_new)


def _notes(move: ProfileImport, target: Target, whole: str) -> None:
    entries = re.split(r"(?m)^[^\S\n]*§[^\S\n]*$", whole)
    texts = dict.fromkeys(fit_to_keep(each, move.masker) for each in entries if each.strip())
    book, used, left = _book(move, target), 0, []
    for text in texts:
        is_new = not move.was_imported("note", target, text)
        try:
            if is_new and not move.is_plan:
                is_new = move.client.store.write_now(_add, book, text)
            elif is_new and used + len(text) > book.limit:
                raise MemoryFull(target, book.limit, used + len(text) - book.limit, [])
        except MemoryFull:
            left.append(text)
            continue
        used += len(text)
        move.remember("note", target, text)
        move.count("note", one_line(text), is_new=is_new)
    enough = min(book.limit + sum(map(len, left)), LARGEST_MEMORY)
    raise_it = move.command(f"config set memory.{LIMIT_KEYS[target]} {enough}")
    for text in left:
        why = f"Memory is full at {book.limit:,} characters. Run `{raise_it}`, and import again."
        move.gap(f"note in {FILES[target]}: {one_line(text, 60)}", why)


def _book(move: ProfileImport, target: Target) -> NoteSet:
    """In a plan, with the limit that the import would have set."""
    book = NoteSet.of(move.settings, move.client.principal, target)
    key = f"memory.{LIMIT_KEYS[target]}"
    if move.is_plan and any(item.name == key and item.is_new for item in move.report.items):
        stated = move.config.get("memory") or {}
        return replace(book, limit=int(stated.get(_HERMES_LIMITS[target]) or book.limit))
    return book


def _add(db: Session, book: NoteSet, text: str) -> bool:
    version = derived_id("hermes", book.principal, book.profile, book.target, text)
    is_new = not book.has_made(db, version) and all(each.text != text for each in book.notes(db))
    book.apply(db, None, text, NoteChange(version))
    return is_new
