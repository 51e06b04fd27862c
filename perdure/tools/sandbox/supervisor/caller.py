"""Finds the file that a sandboxed process means, and the same file outside the sandbox."""

import errno
import os
import re
import stat
from collections.abc import Mapping
from typing import NamedTuple

from perdure.core import disk
from perdure.tools.sandbox.supervisor import kernel
from perdure.tools.workspace.changes.record import inode_of

_LONGEST_PATH = 4096
_MOST_SYMLINKS = 40
_OWN_LINK = re.compile(r"/(?:proc/(?:self|thread-self)/(cwd|fd/\d+)|dev/(fd/\d+))(?=/|$)")
_STATUS_FIELD = re.compile(rb"^(Umask|Tgid):\s*(\d+)", re.MULTILINE)


class PassOn(Exception):
    """The call is not about the workspace, or changes nothing there. The kernel will answer it."""


class ResolvedPath(NamedTuple):
    path: str
    """The absolute path, with no symlink among its folders."""
    folder: int
    """A descriptor of the folder that holds it, through which it can be changed."""
    name: str
    status: os.stat_result | None
    """None if there is no such file."""
    suffix: str = ""
    """A slash, if the caller's path ended in one."""

    @property
    def given(self) -> str:
        return self.name + self.suffix

    def existing(self) -> os.stat_result:
        if self.status is None:
            raise OSError(errno.ENOENT, "No such file")
        return self.status


class CallingThread:
    """The thread that made one system call. `roots` has a descriptor of each writable folder."""

    def __init__(self, thread: int, roots: Mapping[str, int]) -> None:
        self._thread, self._roots = thread, roots
        self._opened: list[int] = []

    def close(self) -> None:
        for fd in self._opened:
            os.close(fd)

    def memory(self, address: int, size: int) -> bytes:
        if len(data := kernel.read_memory(self._thread, address, size)) < size:
            raise PassOn
        return data

    def text(self, address: int) -> str:
        data, end, _ = kernel.read_memory(self._thread, address, _LONGEST_PATH).partition(b"\0")
        if not end:
            raise PassOn
        return os.fsdecode(data)

    def umask(self) -> int:
        return int(self._status_fields()[b"Umask"], 8)

    def process(self) -> int:
        return int(self._status_fields()[b"Tgid"])

    def entry(self, folder: int, path: str) -> ResolvedPath:
        """Resolves a name that is to be created, removed or renamed.

        Its symlink is not followed.
        """
        if path.rstrip("/").rpartition("/")[2] in ("", ".", ".."):
            raise PassOn
        return self._find(self._absolute(folder, path), follow=False)

    def file(self, folder: int, path: str, *, follow: bool = True) -> ResolvedPath:
        return self._find(self._absolute(folder, path), follow=follow or path.endswith("/"))

    def open_file(self, fd: int) -> ResolvedPath:
        link = self._link_of(fd)
        target = self._find(os.readlink(link), follow=False)
        if target.status is None or inode_of(target.status) != inode_of(os.stat(link)):
            raise PassOn
        return target

    def _absolute(self, folder: int, path: str) -> str:
        if not path:
            raise PassOn
        return path if path.startswith("/") else f"{os.readlink(self._link_of(folder))}/{path}"

    def _link_of(self, fd: int) -> str:
        return f"/proc/{self._thread}/{'cwd' if fd == kernel.AT_FDCWD else f'fd/{fd}'}"

    def _find(self, path: str, *, follow: bool) -> ResolvedPath:
        top = self._keep(os.open(f"/proc/{self._thread}/root", os.O_PATH))
        suffix = "/" * path.endswith("/")
        for _ in range(_MOST_SYMLINKS):
            # The sandbox's /proc has no `self` for a process that is outside it.
            if own := _OWN_LINK.match(path):
                path = os.readlink(f"/proc/{self._thread}/{own[1] or own[2]}") + path[own.end() :]
            if not path.startswith("/"):  # It is a pipe or a socket.
                raise PassOn
            parent, _, name = path.rstrip("/").rpartition("/")
            if name in (".", ".."):
                parent, _, name = self._open_inside(top, path)[1].rpartition("/")
            folder, parent = self._open_inside(top, parent)
            status = disk.status_in(folder, name)
            if not (follow and status and stat.S_ISLNK(status.st_mode)):
                return self._outside(f"{parent}/{name}", folder, status)._replace(suffix=suffix)
            path = os.path.join(parent or "/", os.readlink(name, dir_fd=folder))
        raise PassOn

    def _open_inside(self, top: int, path: str) -> tuple[int, str]:
        folder = self._keep(kernel.open_folder(top, path or "/", kernel.RESOLVE_IN_ROOT))
        return folder, os.readlink(f"/proc/self/fd/{folder}").rstrip("/")

    def _outside(self, path: str, inside: int, status: os.stat_result | None) -> ResolvedPath:
        """Finds the same path outside the sandbox.

        Raises PassOn if a mount covers it in the sandbox, so that the two differ.
        """
        if path in self._roots:
            return ResolvedPath(path, self._roots[path], ".", status)
        root = next((root for root in self._roots if path.startswith(f"{root}/")), None)
        if root is None:
            raise PassOn
        parent, _, name = path[len(root) + 1 :].rpartition("/")
        folder = self._keep(
            kernel.open_folder(self._roots[root], parent or ".", kernel.RESOLVE_NO_SYMLINKS)
        )
        if inode_of(os.fstat(folder)) != inode_of(os.fstat(inside)):
            raise PassOn
        found = disk.status_in(folder, name)
        if found and status and found.st_dev != status.st_dev:
            raise PassOn
        return ResolvedPath(path, folder, name, found)

    def _keep(self, fd: int) -> int:
        self._opened.append(fd)
        return fd

    def _status_fields(self) -> dict[bytes, bytes]:
        fd = self._keep(os.open(f"/proc/{self._thread}/status", os.O_RDONLY))
        fields = dict(_STATUS_FIELD.findall(os.read(fd, 512)))
        if b"Umask" not in fields:  # The thread has just been killed.
            raise PassOn
        return fields
