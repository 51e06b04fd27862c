"""The `file` source: one file, or all that a glob matches."""

import asyncio
import glob
import io
import os
import stat
from datetime import UTC, datetime, timedelta
from pathlib import Path

from perdure.channels.paths import FilledPath, fill_path, in_home, locate
from perdure.contracts.sources import MISSING, NO_MATCH, FileSource
from perdure.contracts.templates import split
from perdure.core import charsets, file_names
from perdure.core.disk import real
from perdure.core.ids import path_key
from perdure.core.labels import one_line
from perdure.core.text import decode
from perdure.sources.base import (
    LARGEST,
    OVER_THE_LIMIT,
    SourceError,
    plain_values,
    staleness,
)
from perdure.tools.backends.folders import digest
from perdure.tools.base import ToolEnvironment
from perdure.tools.sensitive import access
from perdure.tools.workspace import globs

MOST_FILES = 1000
_SAMPLE = 8192

Digests = dict[str, str | None]
"""The digest of each workspace file that was read, by the key of its path."""


class Unreadable(Exception):
    """A file has no text to give. The message completes "It …"."""


class Unusable(Unreadable):
    """A file is text but cannot be used, so a glob must fail instead of skipping it."""


async def read(source: FileSource, tool_env: ToolEnvironment, run_id: str) -> tuple[str, Digests]:
    digests: Digests = {}
    return await asyncio.to_thread(_read, source, tool_env, run_id, digests), digests


def status_of(path: Path) -> os.stat_result:
    """Returns the status of a regular file. Raises Unreadable for anything else."""
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        raise Unreadable(MISSING) from None
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None
    if stat.S_ISDIR(status.st_mode):
        closed = "" if os.access(path, os.R_OK) else " that cannot be opened"
        raise Unreadable(f"is a folder{closed}, not a file")
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("is a pipe, a socket or a device, not a file")
    return status


def text_of(resolved: Path, tool_env: ToolEnvironment) -> str:
    """Returns a file's decoded text. Raises Unreadable."""
    return _content(resolved, tool_env, None)[0]


def _text_with_digest(
    resolved: Path, tool_env: ToolEnvironment, max_age: timedelta | None, digests: Digests
) -> str:
    text, data = _content(resolved, tool_env, max_age)
    if resolved.is_relative_to(top := real(tool_env.workspace)):
        digests[path_key(name := resolved.relative_to(top).as_posix())] = digest(data)
        if access.is_guarded(tool_env, name):
            return access.masked(tool_env, name, text)
    return text


def _content(
    resolved: Path, tool_env: ToolEnvironment, max_age: timedelta | None
) -> tuple[str, bytes]:
    status = status_of(resolved)
    if stale := staleness(datetime.fromtimestamp(status.st_mtime, UTC), max_age):
        raise Unreadable(stale)
    try:
        descriptor = os.open(resolved, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with os.fdopen(descriptor, "rb") as file:
            data = file.read(LARGEST + 1)
        if len(data) <= LARGEST:
            return decode(data, None, tool_env.settings.config().encoding), data
        # A binary file that a glob matches, such as a video, is skipped whatever its size.
        if b"\0" in data[:_SAMPLE]:
            charsets.identify(io.BytesIO(data[:_SAMPLE]))
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}") from None
    except charsets.UnknownEncoding as why:
        raise Unusable(f"{why}. {why.fix}") from None
    except charsets.NotText:
        raise Unreadable("is not a text file") from None
    raise Unusable(f"is {OVER_THE_LIMIT}")


def _read(source: FileSource, tool_env: ToolEnvironment, run_id: str, digests: Digests) -> str:
    values = plain_values(tool_env, run_id)
    filled = fill_path(source.file, values)
    has_wildcards = any(globs.is_glob(p) for p in split(source.file) if isinstance(p, str))
    # `*` is always a wildcard, or a run could hide the other files by creating `*.md`.
    is_literal = "*" not in source.file and os.path.lexists(tool_env.workspace / filled.path)
    if has_wildcards and not is_literal:
        pattern = fill_path(source.file.replace("\\", "/"), values, glob.escape)
        return _read_all(pattern, tool_env, source.max_age, digests)
    try:
        resolved = locate(filled, tool_env.workspace, tool_env.settings.home)
        return _text_with_digest(resolved, tool_env, source.max_age, digests)
    except Unreadable as why:
        where = "" if filled.path.is_absolute() else f" The workspace is {tool_env.workspace}."
        raise SourceError(f"{filled.path} {why}.{where}") from None


def _read_all(
    pattern: FilledPath, tool_env: ToolEnvironment, max_age: timedelta | None, digests: Digests
) -> str:
    sections: list[str] = []
    passed_over: list[str] = []
    size = 0
    for match in _matches(pattern.path, tool_env):
        name = one_line(file_names.shown(str(match)), longest=1000)
        try:
            text = _text_with_digest(_follow(match, pattern, tool_env), tool_env, max_age, digests)
        except Unusable as why:
            raise SourceError(f"{name} {why}.") from None
        except Unreadable as why:
            passed_over.append(f"{name} {why}")
            continue
        if (size := size + len(text.encode())) > LARGEST:
            raise SourceError(f"The files of {pattern.path} are {OVER_THE_LIMIT}. Narrow the glob.")
        sections.append(f"==> {name} <==\n" + text.removesuffix("\n") + "\n")
    if not sections:
        reasons = "; ".join(passed_over[:5])
        raise SourceError(f"Nothing that {pattern.path} matches can be read: {reasons}.")
    return "\n".join([*sections, *(f"[Passed over: {note}.]" for note in passed_over)])


def _matches(pattern: Path, tool_env: ToolEnvironment) -> list[Path]:
    found: set[Path] = set()
    for match in globs.expand(tool_env.workspace, pattern):
        found.add(match)
        if len(found) > MOST_FILES:
            raise SourceError(
                f"{pattern} matches more than the limit of {MOST_FILES:,} files. Narrow the glob."
            )
    if not found:
        where = "" if pattern.is_absolute() else f" in {tool_env.workspace}"
        raise SourceError(f"{NO_MATCH} {pattern}{where}.")
    return sorted(found)


def _follow(match: Path, pattern: FilledPath, tool_env: ToolEnvironment) -> Path:
    """Resolves a glob's match, and refuses a symlink that leads outside the allowed folders.

    An earlier run could have created that symlink.
    """
    found = real(tool_env.workspace / match)
    if in_home(found, tool_env.workspace, tool_env.settings.home):
        raise Unreadable("is Perdure's own data")

    def fixed_part(path: Path) -> Path:
        return tool_env.workspace / file_names.on_disk(
            tool_env.workspace, Path(*globs.fixed_part(path.parts))
        )

    allowed = [fixed_part(pattern.path), tool_env.workspace]
    if not any(found.is_relative_to(real(folder)) for folder in allowed):
        raise Unreadable("leaves the workspace through a symlink")
    named = pattern.folder and real(fixed_part(pattern.folder))
    if named and not found.is_relative_to(named):
        raise Unreadable("leaves its folder through a symlink")
    return found
