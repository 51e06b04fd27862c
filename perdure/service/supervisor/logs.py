"""The service's log files. Each process writes its own, so none depends on the supervisor."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

LARGEST_LOG = 5_000_000
"""The size in bytes at which a log is rotated. One older part is kept."""


def size(log: Path) -> int:
    try:
        return log.stat().st_size
    except FileNotFoundError:
        return 0


def rotate(log: Path) -> None:
    """Rotates a large log by copying and truncating it, as its writer would follow a rename."""
    if (length := size(log)) > LARGEST_LOG:
        newest = _read(log, length - LARGEST_LOG)
        os.truncate(log, 0)
        _older(log).write_bytes(newest)


def tail(log: Path, count: int) -> list[str]:
    return _last(_read(_older(log)) + _read(log, max(0, size(log) - LARGEST_LOG)), count)


def tail_since(log: Path, offset: int, count: int) -> list[str]:
    """The last lines among those written since the log had `offset` bytes."""
    return _last(_read(log, offset if offset <= size(log) else 0), count)


def follow(offsets: Mapping[Path, int]) -> Iterator[tuple[Path, str]]:
    """Yields each whole line that is added to the logs after these offsets. It never returns."""
    seen = dict(offsets)
    while True:
        for log in seen:
            if size(log) < seen[log]:
                seen[log] = 0
            lines, newline, _unfinished = _read(log, seen[log]).rpartition(b"\n")
            seen[log] += len(lines + newline)
            for line in (lines + newline).decode(errors="replace").splitlines():
                yield log, line
        time.sleep(0.2)


def _older(log: Path) -> Path:
    return log.with_suffix(".log.1")


def _last(text: bytes, count: int) -> list[str]:
    return text.decode(errors="replace").splitlines()[-count:] if count else []


def _read(log: Path, offset: int = 0) -> bytes:
    try:
        with log.open("rb") as file:
            file.seek(offset)
            return file.read()
    except FileNotFoundError:
        return b""
