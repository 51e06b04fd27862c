"""Changes a principal's own skills, whole or not at all, and keeps each change for an undo.

A change names what each path held before and holds after. It is saved as `pending.json`, carried
out, and then renamed into the history. Whoever next takes the lock rolls back one that is still
pending. All functions do blocking I/O, and raise UsageError.
"""

import asyncio
import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError

from perdure.agent.skills import document
from perdure.agent.skills.library import contents, holds_skill, private_folder
from perdure.config.settings import Settings
from perdure.core import disk
from perdure.core.clock import now
from perdure.core.disk import real
from perdure.core.errors import UsageError
from perdure.core.ids import random_id

T = TypeVar("T")

LARGEST_FILE = 20_000_000

Entry = str | None
"""What a path holds: nothing, `folder`, `link TARGET`, or a file as `MODE DIGEST`."""

FOLDER = "folder"
LINK = "link "

_LOCK_WAIT_SECONDS = 10
"""Seconds to wait for the lock."""


class SkillPin(BaseModel):
    """The version of a skill that was taken from an index."""

    digest: str
    verified: bool
    """Whether the index stated that digest."""
    files: str
    """The digest of the installed files, by which an edit is noticed."""


class SkillChange(BaseModel):
    id: str = Field(default_factory=random_id)
    at: datetime = Field(default_factory=now)
    action: str
    skills: dict[str, str]
    """Each skill's folder, by name. Paths are relative to the principal's skills folder."""
    paths: dict[str, tuple[Entry, Entry]]
    """What each path holds before and after the change."""
    run: str | None = None
    """The run whose agent made it, if no person did."""
    origin: str | None = None
    """Where an install came from."""
    pin: SkillPin | None = None
    undoes: str | None = None


class SkillHistory:
    def __init__(self, settings: Settings, principal: str) -> None:
        self._settings = settings
        self._private = private_folder(settings, principal)
        self.top = real(self._private / "skills")
        self._folder = self._private / "skill-history"
        self._pending = self._folder / "pending.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the history's lock, which every other method needs."""
        from filelock import FileLock, Timeout

        try:
            self._settings.folder()
            for folder in (self.top, self._folder / "files"):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(self._folder / "lock", timeout=_LOCK_WAIT_SECONDS):
                self._roll_back()
                yield
        except Timeout:
            raise UsageError("Something else is changing the skills.", "Try again.") from None
        except OSError as error:
            where = f" ({error.filename})" if error.filename else ""
            raise UsageError(f"The skills were not changed: {error.strerror}{where}.") from None

    async def in_thread(self, work: Callable[["SkillHistory"], T]) -> T:
        """Does the work off the event loop, with the lock held."""
        return await asyncio.to_thread(self.locked()(work), self)

    def changes(self) -> list[SkillChange]:
        """All recorded changes, newest first."""
        return [_read(file) for file in sorted(self._folder.glob("*-*.json"), reverse=True)]

    def get(self, change_id: str) -> SkillChange | None:
        return next(map(_read, self._folder.glob(f"*-{change_id}.json")), None)

    def read(self, path: str) -> bytes | None:
        try:
            return disk.read(self.top, self.top / path, LARGEST_FILE)
        except FileNotFoundError:
            return None

    def keep(self, data: bytes, mode: int) -> str:
        """Stores a file's content, and returns its entry."""
        entry = _file_entry(data, mode)
        if not (path := self._content_of(entry)).exists():
            disk.write(path, data)
        return entry

    def kept(self, entry: str, largest: int) -> bytes:
        """The content that `keep` stored. Raises OSError if it is missing or larger."""
        return disk.read(self._folder, self._content_of(entry), largest)

    def entry(self, path: str, *, keep: bool = False) -> Entry:
        name = Path(path).name
        try:
            with disk.parent_of(self.top, self.top / path) as folder:
                mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
                if stat.S_ISDIR(mode):
                    return FOLDER
                if stat.S_ISLNK(mode):
                    return LINK + os.readlink(name, dir_fd=folder)
                data = disk.read_in(folder, name, LARGEST_FILE)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return self.keep(data, mode) if keep else _file_entry(data, mode)

    def towards(self, wanted: Mapping[str, Entry]) -> dict[str, tuple[Entry, Entry]]:
        """The `paths` of a change that leaves these entries, and the folders that they need."""
        if odd := next((p for p in wanted if p.encode(errors="replace").decode() != p), None):
            raise UsageError(f"The name of {odd!r} is not UTF-8.", "Rename it.")
        kept = (path for path, entry in wanted.items() if entry)
        needed = {str(folder): FOLDER for path in kept for folder in Path(path).parents[:-1]}
        pairs = {p: (self.entry(p, keep=True), entry) for p, entry in {**needed, **wanted}.items()}
        for path in needed.keys() - wanted.keys():
            if pairs[path][0] not in (None, FOLDER):
                raise UsageError(f"{self.top / path} is a file or a link, and not a folder.")
        return {path: pair for path, pair in pairs.items() if pair[0] != pair[1]}

    def without(self, folder: str) -> dict[str, Entry]:
        """The entries that leave nothing of a folder."""
        top = self.top / folder
        inside = () if top.is_symlink() else contents(top)
        return dict.fromkeys(str(path.relative_to(self.top)) for path in (top, *inside))

    def make(self, change: SkillChange) -> SkillChange:
        """Applies a change, unless a path differs from what it expects. It is safe to repeat."""
        if made := self.get(change.id):
            return made
        if path := self._conflict(change):
            raise UsageError(f"{path} has changed since, so nothing was touched.")
        number = max((int(f.name[:8]) for f in self._folder.glob("[0-9]*-*.json")), default=0) + 1
        disk.write(self._pending, change.model_dump_json(indent=1).encode())
        try:
            self._put({path: after for path, (_, after) in change.paths.items()})
            with disk.parent_of(self._folder, self._pending) as folder:
                self._pending.rename(self._folder / f"{number:08}-{change.id}.json")
                disk.sync_folder(folder)
        finally:
            self._roll_back()
        return change

    def undo(self, change: SkillChange, undo_id: str, run: str | None = None) -> SkillChange | None:
        """Reverses a change. Returns None if it has been undone already."""
        if made := self.get(undo_id):
            return made
        if change.id in undone(self.changes()):
            return None
        paths = {path: (after, before) for path, (before, after) in change.paths.items()}
        return self.make(
            SkillChange(
                id=undo_id,
                action="undo",
                skills=change.skills,
                paths=paths,
                run=run,
                undoes=change.id,
            )
        )

    def _conflict(self, change: SkillChange) -> str | None:
        for path, (before, after) in change.paths.items():
            # Skills share the folder of their category, so another may have made or removed it.
            expected = (None, FOLDER) if {before, after} == {None, FOLDER} else (before,)
            if self.entry(path) not in expected:
                return path
        for folder in change.skills.values():
            mains = [pair for path, pair in change.paths.items() if _is_main(path, folder)]
            if not mains and not holds_skill(self.top / folder):
                return folder
            if mains and not any(after for _, after in mains):
                # The change removes the skill, which would orphan a file that was added later.
                later = (path for path in self.without(folder) if path not in change.paths)
                if added := next((path for path in later if self.entry(path) != FOLDER), None):
                    return added
        return None

    def _roll_back(self) -> None:
        if self._pending.exists():
            paths = _read(self._pending).paths.items()
            self._put({p: before for p, (before, after) in paths if self.entry(p) in (after, None)})
            self._pending.unlink()

    def _put(self, entries: Mapping[str, Entry]) -> None:
        # SKILL.md is removed first and written last, so that nobody finds half a skill.
        order = sorted(entries, key=lambda path: (_is_main(path), path))
        for path in reversed(order):
            held, wanted = self.entry(path), entries[path]
            if held and (not wanted or (held == FOLDER) != (wanted == FOLDER)):
                self._remove(self.top / path, is_folder=held == FOLDER)
        for path in order:
            if wanted := entries[path]:
                self._create(self.top / path, wanted)

    def _remove(self, path: Path, *, is_folder: bool) -> None:
        with disk.parent_of(self.top, path) as folder:
            try:
                (os.rmdir if is_folder else os.unlink)(path.name, dir_fd=folder)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise
            disk.sync_folder(folder)

    def _create(self, path: Path, entry: str) -> None:
        with disk.parent_of(self.top, path, create=True) as folder:
            if entry == FOLDER:
                with suppress(FileExistsError):
                    os.mkdir(path.name, dir_fd=folder)
                disk.sync_folder(folder)
            elif entry.startswith(LINK):
                disk.link_in(folder, path.name, entry.removeprefix(LINK))
            else:
                data, mode = disk.peek(self._content_of(entry), LARGEST_FILE), mode_of(entry)
                if _file_entry(data, mode) != entry:
                    raise UsageError(f"The saved copy of {path} is missing or damaged.")
                disk.write_in(folder, path.name, data, mode=mode)

    def _content_of(self, entry: str) -> Path:
        return self._folder / "files" / entry.split()[1]


def undone(newest_first: list[SkillChange]) -> set[str]:
    """The ids of the changes whose undo has not been undone in turn."""
    found: set[str] = set()
    for change in newest_first:
        if change.undoes and change.id not in found:
            found.add(change.undoes)
    return found


def mode_of(entry: str) -> int:
    return int(entry.split()[0], 8)


def _file_entry(data: bytes, mode: int) -> str:
    return f"{stat.S_IMODE(mode):o} {hashlib.sha256(data).hexdigest()}"


def _is_main(path: str, folder: str | None = None) -> bool:
    parent, _, name = path.rpartition("/")
    return name.lower() == document.FILE.lower() and folder in (None, parent)


def _read(file: Path) -> SkillChange:
    try:
        return SkillChange.model_validate_json(file.read_bytes())
    except ValidationError:
        raise UsageError(f"{file} is damaged.", "Move it out of its folder.") from None
