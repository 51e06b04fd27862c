"""Reads and writes below a trusted folder, never through a symlink.

Paths are checked before they get here, but a command of another run could swap a folder for a
symlink between the check and the use. All functions do blocking I/O, and raise OSError.

The text of this module is also run on remote hosts, so it uses only Python 3.8's own library.
"""

import errno
import os
import shutil
import stat
import threading
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import IO

OpenFolder = AbstractContextManager[int]

_RENAMING = threading.RLock()


def real(path: Path) -> Path:
    # Path.resolve raises RuntimeError on a symlink loop before Python 3.13. At a loop, realpath
    # gives up and only tidies the rest, so `loop/../link` needs the second pass to follow `link`.
    once = os.path.realpath(path)
    return path if once == str(path) else Path(os.path.realpath(once))


def folded(path: str) -> str:
    """A key that is equal for all spellings that may name the same path. It ends in a slash."""
    spaced = path.replace("\xa0", " ").replace("\u202f", " ")
    return unicodedata.normalize("NFC", spaced).casefold() + "/"


@contextmanager
def parent_of(
    top: Path, path: Path, *, create: bool = False, durable: bool = True
) -> Iterator[int]:
    """A descriptor of the folder that holds `path`."""
    folder = os.open(top, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in path.parts[len(top.parts) : -1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                    if durable:
                        os.fsync(folder)
            inner = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def status_in(folder: int | None, name: str) -> os.stat_result | None:
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None


def read(top: Path, path: Path, limit: int) -> bytes:
    with open_below(top, path, limit) as file:
        return file.read(os.fstat(file.fileno()).st_size)


def open_below(top: Path, path: Path, limit: int) -> BufferedReader:
    with parent_of(top, path) as folder:
        return open_in(folder, path.name if path != top else ".", limit)


def listing(top: Path, path: Path) -> str:
    """Lists a folder, one name on each line, with a slash after the name of each subfolder."""

    def line(entry: os.DirEntry[str]) -> str:
        with suppress(OSError):  # A symlink may lead to itself.
            return entry.name + ("/\n" if entry.is_dir() else "\n")
        return entry.name + "\n"

    with parent_of(top, path / "_") as folder, os.scandir(folder) as entries:
        return "".join(sorted(map(line, entries)))


def read_in(folder: int, name: str, limit: int) -> bytes:
    with open_in(folder, name, limit) as file:
        return file.read(os.fstat(file.fileno()).st_size)


def open_in(folder: int, name: str, limit: int | None = None) -> BufferedReader:
    # Looks before opening, since merely opening a pipe or a device can disturb it.
    _require_file(os.stat(name, dir_fd=folder, follow_symlinks=False), limit)
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    file = os.fdopen(os.open(name, flags, dir_fd=folder), "rb")
    try:
        _require_file(os.fstat(file.fileno()), limit)
    except OSError:
        file.close()
        raise
    return file


def peek(path: Path, limit: int) -> bytes:
    """What a file holds, wherever its symlinks lead. Empty if it cannot be read."""
    try:
        target = Path(os.path.realpath(path))
        return read(target.parent, target, limit)
    except (OSError, ValueError):
        return b""


def write(path: Path, data: bytes, *, mode: int | None = 0o600, durable: bool = True) -> None:
    """Like `write_in`, for a path whose folders are trusted. The file is private by default."""
    write_in(None, str(path), data, mode=mode, durable=durable)


def write_in(
    folder: int | None,
    name: str,
    data: bytes | IO[bytes],
    *,
    mode: int | None = None,
    modified: int | None = None,
    durable: bool = True,
    last_look: Callable[[], None] = lambda: None,
) -> os.stat_result:
    """Replaces a file in one step, keeping its owner and, unless one is given, its mode.

    `last_look` runs just before the rename, and may raise to cancel it. Returns the new status.
    """
    old = status_in(folder, name)
    if mode is None and old and stat.S_ISREG(old.st_mode):
        mode = old.st_mode
    with _draft(folder, name, 0o666 if mode is None else 0o600, durable, last_look) as file:
        if isinstance(data, bytes):
            file.write(data)
        else:
            shutil.copyfileobj(data, file)
        file.flush()
        descriptor = file.fileno()
        if old:
            with suppress(OSError):
                os.fchown(descriptor, old.st_uid, old.st_gid)
        if mode is not None:
            os.fchmod(descriptor, stat.S_IMODE(mode))
        if modified is not None:
            os.utime(descriptor, ns=(modified, modified))
        return os.fstat(descriptor)


def replacing(path: Path) -> AbstractContextManager[IO[bytes]]:
    """Opens a private file that takes the place of `path` if the block ends without an error."""
    return _draft(None, str(path), 0o600, True, lambda: None)


@contextmanager
def _draft(
    folder: int | None, name: str, mode: int, durable: bool, last_look: Callable[[], None]
) -> Iterator[IO[bytes]]:
    """Opens a temporary file, and renames it to `name`, which is relative to `folder` if given."""
    draft = Path(name).parent / _draft_name()
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            if durable:
                os.fsync(descriptor)
        with _RENAMING:
            last_look()
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise
    if durable and folder is not None:
        sync_folder(folder)
    elif durable:
        with suppress(OSError), parent_of(draft.parent, draft) as parent:
            sync_folder(parent)


def link_in(folder: int, name: str, target: str) -> None:
    """Puts a symlink in the place of whatever file or symlink is there, in one step."""
    draft = _draft_name()
    os.symlink(target, draft, dir_fd=folder)
    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)


def sync_folder(folder: int) -> None:
    # Some file systems refuse, and the change has been made: it must not be reported as failed.
    with suppress(OSError):
        os.fsync(folder)


def remove_tree(top: Path) -> None:
    """Deletes a folder tree, even where a command has removed a folder's permissions."""
    for folder, inner, _ in os.walk(top):
        for path in (Path(folder, name) for name in inner):
            if not path.is_symlink():
                with suppress(OSError):
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(top, ignore_errors=True)


def _draft_name() -> str:
    return f".perdure-{os.urandom(6).hex()}.tmp"


def _require_file(status: os.stat_result, limit: int | None) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, "It is a folder")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "It is not a regular file")
    if limit is not None and status.st_size > limit:
        raise OSError(errno.EFBIG, f"It has {status.st_size:,} bytes, and the limit is {limit:,}")
