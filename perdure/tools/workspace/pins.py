"""Hashes the scripts that a contract names, so that a run cannot change what later runs execute."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from perdure.contracts.model import (
    Contract,
    FileCheck,
    ReportCheck,
    RunCall,
)
from perdure.tools.shell.scripts import in_command, in_script

_SETTLED_NS = 2_000_000_000
"""File times are coarse: a second write within this many nanoseconds may leave them unchanged."""


def pins_for(contract: Contract, folder: Path, workspace: Path) -> dict[str, str]:
    """Returns the SHA-256 of each script that exists now, by absolute path.

    This does blocking I/O.
    """
    folder, workspace = folder.resolve(), workspace.resolve()
    named = [Path(os.path.normpath(folder / Path(f).expanduser())) for f in _files(contract)]
    # A program elsewhere is beyond the model's reach, and changes with every system update.
    run = [
        path
        for path in run_by_commands(contract, workspace)
        if _digest(path)
        and any(path.resolve().is_relative_to(root) for root in (folder, workspace))
    ]
    return {str(path): digest for path in sorted({*named, *run}) if (digest := _digest(path))}


def changed(pins: Mapping[str, str]) -> list[str]:
    """Returns the pinned files that differ or are gone. An unchanged one costs only a `stat`."""
    return [path for path, digest in pins.items() if _digest(Path(path)) != digest]


def _files(contract: Contract) -> Iterator[str]:
    yield from contract.python
    for check in contract.verifier:
        if isinstance(check, FileCheck | ReportCheck):
            schema = (check.report if isinstance(check, ReportCheck) else check).schema
            if isinstance(schema, str):
                yield schema


def run_by_commands(contract: Contract, workspace: Path) -> Iterator[Path]:
    """Yields the scripts that the contract's commands would run, whether they exist or not."""
    for _, command in contract.commands():
        if isinstance(command, RunCall):
            yield from in_command(command.run, workspace)
        else:
            yield from in_script(command.command, workspace)


def _digest(path: Path) -> str | None:
    """Returns a file's SHA-256, or None for anything but a regular file that can be read."""
    try:
        seen = path.stat()
        if not stat.S_ISREG(seen.st_mode):
            return None
        if time.time_ns() - seen.st_ctime_ns < _SETTLED_NS:
            return _hash(path)
        # The cache key has the ctime, because unlike the mtime it cannot be set back.
        return _remembered(path, (seen.st_dev, seen.st_ino, seen.st_size, seen.st_ctime_ns))
    except (OSError, ValueError):
        return None


@lru_cache(maxsize=1024)
def _remembered(path: Path, _version: tuple[int, ...]) -> str:
    return _hash(path)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
