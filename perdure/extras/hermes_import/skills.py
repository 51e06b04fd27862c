"""Installs Hermes's skills one by one, so that a broken one stops no other."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from perdure.agent.skills import document, install
from perdure.agent.skills.history import SkillHistory
from perdure.agent.skills.library import (
    MOST_FILES,
    Skill,
    SkillLibrary,
    holds_skill,
    load,
    main_file,
)
from perdure.core.errors import UsageError
from perdure.extras.hermes_import import settings
from perdure.extras.hermes_import.profile_import import ProfileImport
from perdure.extras.hermes_import.source import HermesHome

_DEEPEST = 5


def migrate(migration: ProfileImport) -> dict[str, str]:
    """The skills that a job can use: each one's name here, by the names that Hermes takes."""
    principal = migration.client.principal
    if not migration.is_plan:
        with SkillHistory(migration.settings, principal).locked():
            # Taking the lock rolls back an install that a crash cut short, which would look
            # complete.
            pass
    library = SkillLibrary(migration.settings, principal, Path(os.devnull))
    usable = {skill.name: skill.name for skill in library.usable()}
    own = {skill.name: skill for skill in library.skills if skill.source == "profile"}
    seen: set[str] = set()
    for path in _folders(migration, migration.source, Path("skills")):
        with migration.trying(f"skill {path.name}"):
            skill = load(migration.source.find(path) or path, "external")
            if skill.problem or skill.name in seen:
                raise UsageError(skill.problem or f"Another skill is named `{skill.name}` too.")
            seen.add(skill.name)
            if _install(migration, skill, own.get(skill.name)) or skill.name in usable:
                usable |= {skill.name: skill.name, document.as_name(path.name): skill.name}
    if migration.is_plan and settings.stated(migration, "skills.folders") is None:
        for folder in settings.skill_folders(migration):
            for path in _folders(migration, HermesHome(folder, folder), Path()):
                name = load(folder / path, "external").name
                usable.setdefault(name, name)
    return usable


def _folders(migration: ProfileImport, source: HermesHome, path: Path) -> Iterator[Path]:
    inner: list[str] = []
    is_skill = False
    with migration.trying(str(path)):
        if (folder := source.find(path)) and folder.is_dir():
            is_skill = holds_skill(folder) and path != Path("skills")
            inner = [] if is_skill or len(path.parts) > _DEEPEST else source.names(path)
    if is_skill:
        yield path
    for name in inner:
        yield from _folders(migration, source, path / name)


def _install(migration: ProfileImport, skill: Skill, own: Skill | None) -> bool:
    """Installs a skill unless it was imported before, and returns whether it is new."""
    files = _files(migration, skill)
    is_new = own is None and not migration.was_imported("skill", skill.name)
    if own and any(_held(own.folder / path) != data for path, data in files.items()):
        migration.gap(f"skill {skill.name}", f"{own.folder} differs from Hermes's, and was kept.")
    if is_new and not migration.is_plan:
        # From a copy, which has no secret and no link that would make `install` refuse it all.
        with tempfile.TemporaryDirectory(prefix="hermes-") as scratch:
            for path, data in files.items():
                mode = 0o755 if os.access(skill.folder / path, os.X_OK) else 0o644
                migration.create(Path(scratch, skill.name, path), data, mode)
            install.install(
                migration.settings, migration.client.principal, scratch, (), force=False
            )
    migration.remember("skill", skill.name)
    migration.count("skill", skill.name, is_new=is_new)
    return is_new


def _files(migration: ProfileImport, skill: Skill) -> dict[Path, bytes]:
    source, files, size = HermesHome(skill.folder, migration.source.top), {}, 0
    for path in source.files(""):
        with migration.trying(what := f"skill {skill.name}: {path}"):
            migration.require_no_env_file(path)
            files[path] = migration.without_secrets(what, source.data(path) or b"")
            size += len(files[path])
        if len(files) > MOST_FILES or size > install.LARGEST_INSTALL:
            raise UsageError("It is over the limits of an install.", "See docs/guides/skills.md.")
    if Path(main_file(skill.folder)) not in files:
        raise UsageError(f"Its {document.FILE} cannot be read.")
    return files


def _held(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None
