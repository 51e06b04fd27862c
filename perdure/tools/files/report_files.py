"""The files that go with a report. Everything here blocks.

They are copied when the run ends, so that a later delivery does not send what another run wrote.
The copy lies with the run's undo data, and expires with it.
"""

import io
import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from perdure.channels.chat.formatting import megabytes
from perdure.channels.chat.outbound import OutboundFile
from perdure.core import disk, file_names
from perdure.tools.backends.folders import remote_folder
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.files import outgoing, workspace_paths
from perdure.tools.sensitive import access
from perdure.tools.workspace import globs
from perdure.tools.workspace.changes import storage

MOST_FILES = 10

_INDEX = "index.json"


def save(
    tool_env: ToolEnvironment, patterns: tuple[str, ...], is_own: Callable[[str], bool]
) -> None:
    """Copies the files that `consumer.files` names. A second call keeps the first copy.

    A pattern with a wildcard takes only the paths that `is_own` says the run wrote.
    """
    if (path := _archive(tool_env)).exists():
        return
    notes: list[str] = []
    names = [*dict.fromkeys(_names(tool_env, patterns, is_own, notes))]
    if len(names) > MOST_FILES:
        notes.append(f"A report carries {MOST_FILES} files, so the others are left out.")
    buffer, index, room = io.BytesIO(), list[tuple[str, str]](), outgoing.LARGEST_SENT
    with ZipFile(buffer, "w") as archive:
        for name in names[:MOST_FILES]:
            try:
                file = _load(tool_env, name, room, notes)
            except ToolError as error:
                notes.append(file_names.shown(str(error)))
                continue
            archive.writestr(str(len(index)), file.content)
            index.append((file.name, file.media_type))
            room -= len(file.content)
        archive.writestr(_INDEX, json.dumps({"files": index, "notes": notes}))
    disk.write(path, buffer.getvalue())


def saved(tool_env: ToolEnvironment) -> tuple[tuple[OutboundFile, ...], tuple[str, ...]]:
    """Returns the files, and what the reader should know about those that are missing."""
    try:
        with ZipFile(_archive(tool_env)) as archive:
            index = json.loads(archive.read(_INDEX))
            files = (
                OutboundFile(name, media_type, archive.read(str(number)))
                for number, (name, media_type) in enumerate(index["files"])
            )
            return tuple(files), tuple(index["notes"])
    except (OSError, BadZipFile):
        return (), ("The report's files are left out, because no copy of them is kept.",)


def _archive(tool_env: ToolEnvironment) -> Path:
    return storage.folder(tool_env.settings, "saved") / f"{tool_env.run_id}.report-files.zip"


def _load(tool_env: ToolEnvironment, name: str, room: int, notes: list[str]) -> OutboundFile:
    if why := access.reason(tool_env, name):
        raise ToolError(f"Cannot send {name}, because {why}.")
    file, is_masked = outgoing.load(tool_env, name)
    if len(file.content) > room:
        limit = megabytes(outgoing.LARGEST_SENT)
        raise ToolError(f"Cannot send {name}: a report's files may have {limit} together.")
    if is_masked:
        notes.append(f"The secrets in {file.name} are masked.")
    return file


def _names(
    tool_env: ToolEnvironment,
    patterns: tuple[str, ...],
    is_own: Callable[[str], bool],
    notes: list[str],
) -> Iterator[str]:
    top = workspace_paths.root(tool_env)

    def is_new(path: Path) -> bool:
        if not ((top / path).is_file() and is_own(str(path))):
            return False
        # Fixed steps may use any file that their author names, and a wildcard names none.
        return not (access.is_exempt(tool_env) and access.describe(tool_env, str(path)))

    for pattern in patterns:
        if not globs.is_glob(pattern):
            yield pattern
        elif remote_folder(tool_env):
            notes.append(f"{pattern} is left out: on another host, a file needs its exact path.")
        elif found := [*islice(filter(is_new, globs.expand(top, Path(pattern))), MOST_FILES + 1)]:
            yield from sorted(map(str, found))
        else:
            notes.append(f"The run wrote no file that matches {pattern}.")
