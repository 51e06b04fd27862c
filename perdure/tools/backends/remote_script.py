"""Runs on the other host, as text joined to `disk.py`. Only Python 3.8's own library is there."""

import base64
import errno
import hashlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from perdure.core.disk import listing, open_below, parent_of, read, status_in, sync_folder, write_in


def serve(request: Any) -> None:
    """Runs one operation.

    The answer is prefixed with the request's `mark`, a random delimiter, which separates it from a
    login script's output.
    """
    operation = globals()["do_" + request["operation"]]
    top = Path(request["folder"]).expanduser().resolve()
    answer: Any
    try:
        if not top.is_dir():
            answer = {"refused": f"{request['folder']} is not a folder there. Create it."}
        else:
            answer = {"value": operation(top, **request["arguments"])}
    except OSError as error:
        answer = {"errno": errno.errorcode.get(error.errno or 0), "why": error.strerror}
    sys.stdout.write(f"\n{request['mark']}{json.dumps(answer)}\n")
    sys.stdout.flush()


def do_nothing(top: Path) -> None:
    pass


def do_read(top: Path, name: str, limit: int) -> Any:
    path = _plain(top, name)
    data, status = read(top, path, limit), path.stat()
    ages = [time.time() - stamp for stamp in (status.st_mtime, status.st_ctime)]
    return {"data": _text(data), "ages": ages}


def do_read_part(top: Path, name: str, limit: int, start: int, count: int) -> Any:
    with open_below(top, _plain(top, name), limit) as file:
        file.seek(start)
        return {"data": _text(file.read(count)), "size": os.fstat(file.fileno()).st_size}


def do_look(top: Path, name: str, limit: int) -> Any:
    path = _plain(top, name)
    old = _content(top, path, limit)
    return {
        "data": None if old is None else _text(old),
        "status": None if old is None else _status(path.lstat()),
        "writable": old is None or os.access(path, os.W_OK),
        "new_folders": sum(not os.path.lexists(folder) for folder in path.parents),
    }


def do_list(top: Path, name: str) -> str:
    return listing(top, _plain(top, name))


def do_replace(top: Path, name: str, expected: Any, data: Any, limit: int, modified: Any) -> Any:
    """Writes the file, or removes it if `data` is None.

    Returns None if its content is unexpected.
    """
    path, new = _plain(top, name), None if data is None else base64.b64decode(data)
    status = None

    def last_look() -> None:
        now = _content(top, path, limit)
        # A write that a killed worker sent may have arrived only now.
        if now != new and (None if now is None else hashlib.sha256(now).hexdigest()) != expected:
            raise ValueError

    try:
        with parent_of(top, path, create=new is not None) as folder:
            if new is not None:
                written = write_in(folder, path.name, new, modified=modified, last_look=last_look)
                status = _status(written)
            elif status_in(folder, path.name):
                last_look()
                os.unlink(path.name, dir_fd=folder)
                sync_folder(folder)
    except ValueError:
        return None
    return {"status": status}


def do_prune(top: Path, name: str, count: int) -> None:
    for created in list((top / name).parents)[:count]:
        with suppress(OSError), parent_of(top, created) as folder:
            os.rmdir(created.name, dir_fd=folder)


def do_gather(top: Path, name: str, limit: int) -> Any:
    """Returns the text files at or below `name`, up to `limit` bytes in all, and those left out."""
    start, files, unread = _plain(top, name), {}, []
    start.stat()
    for path in _walk(start) if start.is_dir() else [start]:
        shown = path.relative_to(top).as_posix()
        try:
            data = read(top, path, limit)
        except OSError as error:
            full = error.errno == errno.EFBIG
            unread.append(f"{shown} ({'too much to fetch' if full else error.strerror})")
            continue
        if b"\0" not in data[:8192] or data[:2] in (b"\xff\xfe", b"\xfe\xff"):
            files[shown], limit = _text(data), limit - len(data)
    return {"files": files, "unread": unread}


def do_names(top: Path, name: str) -> Any:
    """Returns the paths of the files at or below `name`."""
    start = _plain(top, name)
    start.stat()
    paths = _walk(start) if start.is_dir() else [start]
    return [path.relative_to(top).as_posix() for path in paths]


def do_run(top: Path, argv: Any, variables: Any, seconds: float, mark: str) -> int:
    """Runs a command, and ends it when standard input closes, as when the caller dies."""
    env = {**os.environ, **variables, "PWD": str(top), "PERDURE_PROCESS": mark}
    command = subprocess.Popen(
        argv, cwd=top, env=env, stdin=subprocess.DEVNULL, stderr=1, start_new_session=True
    )
    deadline = time.monotonic() + seconds
    while command.poll() is None and time.monotonic() < deadline:
        if select.select([0], [], [], 0.02)[0] and not os.read(0, 1):
            break
    for number in (signal.SIGTERM, signal.SIGKILL):
        grace = time.monotonic() + 1
        _signal(command.pid, mark, number)
        while (command.poll() is None or _signal(command.pid, mark, 0)) and (
            time.monotonic() < grace
        ):
            time.sleep(0.02)
    return command.wait()


def _signal(group: int, mark: str, number: int) -> bool:
    targets, reached = [-group], False
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"PERDURE_PROCESS={mark}".encode() in (folder / "environ").read_bytes():
                targets.append(int(folder.name))
    for target in targets:
        with suppress(OSError):
            os.kill(target, number)
            reached = True
    return reached


def _walk(start: Path) -> Any:
    ignored = set()
    with suppress(OSError, subprocess.SubprocessError):
        argv = ["git", "-c", "core.fsmonitor=", "ls-files", "-zoi", "--exclude-standard"]
        listed = subprocess.run(
            [*argv, "--directory"], cwd=start, input=b"", capture_output=True, timeout=10
        )
        ignored = {start / os.fsdecode(name) for name in listed.stdout.split(b"\0")}
    for name, folders, files in os.walk(start):
        folders[:] = sorted(f for f in folders if f != ".git" and Path(name, f) not in ignored)
        for path in (Path(name, file) for file in sorted(files) if file != ".git"):
            if path not in ignored and not path.is_symlink():
                yield path


def _plain(top: Path, name: str) -> Path:
    """Refuses a path through a symlink, since the policy checked only the name as written."""
    path = top / name
    if os.path.realpath(path) != str(path):
        raise OSError(errno.ELOOP, "It leads through a symlink, which is not followed on this host")
    return path


def _content(top: Path, path: Path, limit: int) -> Any:
    try:
        return read(top, path, limit)
    except FileNotFoundError:
        return None


def _status(status: os.stat_result) -> Any:
    return [status.st_mode, status.st_mtime_ns]


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
