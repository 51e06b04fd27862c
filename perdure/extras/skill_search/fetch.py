"""Finds one skill in the indexes, downloads it into memory, and checks it."""

import asyncio
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, urljoin

from perdure.agent.skills import document
from perdure.agent.skills.history import LARGEST_FILE
from perdure.agent.skills.install import SkillFile
from perdure.agent.skills.pins import digest_of
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError, did_you_mean
from perdure.core.problems import shown
from perdure.extras.skill_search import archive
from perdure.extras.skill_search.download import download
from perdure.extras.skill_search.files import FileSet, checked_path, require_few_files
from perdure.extras.skill_search.index import ArtifactEntry, FilesEntry, Index, read_all

_TIMEOUT_SECONDS = 300
_FILES_AT_ONCE = 8


@dataclass(frozen=True)
class FetchedSkill:
    name: str
    index: str
    digest: str
    verified: bool
    """Whether the index stated the digest. If not, it is that of the files as they came."""
    files: dict[str, SkillFile]


async def fetch(settings: Settings, name: str, urls: Sequence[str]) -> FetchedSkill:
    index = await _index_with(settings, name, urls)
    entry = index.entries[name]
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            if verified := isinstance(entry, ArtifactEntry):
                files, digest = await _artifact(settings, index, entry), entry.digest
            else:
                files = await _listed_files(settings, index, entry)
                digest = digest_of(files)
        _check_document(name, files)
    except TimeoutError:
        cause = f"It took more than {_TIMEOUT_SECONDS} seconds."
    except PerdureError as error:
        cause = error.cause
    else:
        return FetchedSkill(name, index.url, digest, verified, files)
    raise PerdureError(
        f"`{name}` cannot be taken from {index.url}. {cause}",
        "Nothing was installed. Try again later, or tell its publisher.",
    )


async def _index_with(settings: Settings, name: str, urls: Sequence[str]) -> Index:
    indexes, failed = await read_all(settings, urls)
    holders = [index for index in indexes if name in index.entries]
    if failed:  # It may hold the skill that is meant, and another index one of the same name.
        other = f", or use --index {holders[0].url}" if holders else ""
        raise PerdureError(
            " ".join(f"{each.index} cannot be read. {each.problem}" for each in failed),
            f"Check the address, or try again later{other}.",
        )
    if not holders:
        hint = did_you_mean(name, (each for index in indexes for each in index.entries))
        raise UsageError(
            f"There is no skill {shown(name)} in {', '.join(index.url for index in indexes)}.",
            hint or "`perdure skills search` shows what there is.",
        )
    if len(holders) > 1:
        raise UsageError(
            f"`{name}` is in several indexes: {', '.join(index.url for index in holders)}.",
            "Choose one with --index.",
        )
    return holders[0]


async def _artifact(settings: Settings, index: Index, entry: ArtifactEntry) -> dict[str, SkillFile]:
    data = await _bytes_at(settings, index, entry.url)
    if (digest := f"sha256:{hashlib.sha256(data).hexdigest()}") != entry.digest:
        raise PerdureError(f"The index states {entry.digest}, but the download has {digest}.")
    if entry.type == "archive":
        return await asyncio.to_thread(archive.unpack, data)
    return {document.FILE: SkillFile(data, 0o644)}


async def _listed_files(
    settings: Settings, index: Index, entry: FilesEntry
) -> dict[str, SkillFile]:
    require_few_files(len(entry.files))
    found, paths = FileSet(), iter([str(checked_path(name)) for name in entry.files])

    async def take_files() -> None:
        for path in paths:
            data = await _bytes_at(settings, index, f"{entry.name}/{quote(path)}")
            found.reserve(len(data))
            found.add(path, data, executable=data.startswith(b"#!"))

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_FILES_AT_ONCE):
                group.create_task(take_files())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return found.files


async def _bytes_at(settings: Settings, index: Index, reference: str) -> bytes:
    try:
        url = urljoin(index.base, reference)
    except ValueError:
        raise PerdureError(f"{shown(reference)} is no URL.") from None
    answer = await download(
        settings, url, index=index.url, limit=LARGEST_FILE, timeout=_TIMEOUT_SECONDS
    )
    return answer.body


def _check_document(name: str, files: dict[str, SkillFile]) -> None:
    if not (main := files.get(document.FILE)):
        raise PerdureError(f"It has no {document.FILE} at its top.")
    # In another encoding, the agent could read other words than the person was shown.
    if text_of(main) is None:
        raise PerdureError(f"Its {document.FILE} is not UTF-8 text.")
    if (stated := document.parse(main.data).name) not in ("", name):
        raise PerdureError(f"Its {document.FILE} has another name: `{stated}`.")


def text_of(file: SkillFile) -> str | None:
    """None if it is not UTF-8 text."""
    try:
        return None if b"\0" in file.data else file.data.decode()
    except UnicodeDecodeError:
        return None
