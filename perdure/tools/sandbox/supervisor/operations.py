"""Carries out a command's changes to the workspace: check the rules, record, then act.

Each method raises the OSError that the command is to get, or PassOn.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from perdure.core import disk
from perdure.tools.sandbox.supervisor import kernel
from perdure.tools.sandbox.supervisor.caller import PassOn, ResolvedPath
from perdure.tools.sandbox.supervisor.git_locks import GitLocks
from perdure.tools.sandbox.supervisor.journal import Journal
from perdure.tools.sandbox.supervisor.rules import Rules
from perdure.tools.sandbox.supervisor.unseen_edits import UnseenEdits
from perdure.tools.sandbox.supervisor.writers import Writers
from perdure.tools.workspace.changes.record import Inode, inode_of


class OpenFile(NamedTuple):
    fd: int
    flags: int


class Operations:
    def __init__(self, journal: Journal, rules: Rules, unseen: UnseenEdits) -> None:
        self._journal, self._rules, self._unseen = journal, rules, unseen
        self._locks = GitLocks(journal, rules.repositories)
        self.writers = Writers(journal, self.check_content)

    def open(self, target: ResolvedPath, flags: int, mode: int, umask: int) -> OpenFile:
        if flags & os.O_PATH:
            raise PassOn
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            raise _error(errno.EOPNOTSUPP)
        is_writing = bool(flags & os.O_ACCMODE)
        if status := target.status:
            if flags & os.O_CREAT and flags & os.O_EXCL:
                raise _error(errno.EEXIST)
            if not stat.S_ISREG(status.st_mode) or not (is_writing or flags & os.O_TRUNC):
                raise PassOn
            self._rules.check_change(target.path, status.st_mode)
            self._unseen.check(target, overwrites=flags & (os.O_TRUNC | os.O_APPEND) != os.O_APPEND)
            self.check_access(target, os.W_OK)
            target = self._unshared(target)
        elif flags & os.O_CREAT:
            self._rules.check_new(target.path, stat.S_IFREG)
        else:
            raise _error(errno.ENOENT)
        with _umask(umask), self._journal.changing(target, saves=True) as outcome:
            fd = os.open(target.given, flags | os.O_NOFOLLOW, mode, dir_fd=target.folder)
            outcome[target.path] = os.fstat(fd)
            self.writers.opened(fd, is_writing=is_writing)
        if status is None:
            self._locks.created(target.path)
        return OpenFile(fd, flags)

    def truncate(self, target: ResolvedPath, length: int) -> None:
        if not stat.S_ISREG(target.existing().st_mode):
            raise PassOn
        opened = self.open(target, os.O_WRONLY, 0, 0o077)
        try:
            os.ftruncate(opened.fd, length)
        finally:
            os.close(opened.fd)

    def remove(self, target: ResolvedPath, *, is_folder: bool) -> None:
        status = target.existing()
        self._rules.check_removal(target.path, status.st_mode)
        self._unseen.check(target, overwrites=True)
        self._locks.releasing(target.path, content=None)
        with self._journal.changing(target, saves=True, removes=True) as outcome:
            (os.rmdir if is_folder else os.unlink)(target.given, dir_fd=target.folder)
            outcome[target.path] = None
        self._locks.released(target.path)

    def rename(self, source: ResolvedPath, target: ResolvedPath, flags: int) -> None:
        status = source.existing()
        if flags & ~kernel.RENAME_NOREPLACE:
            raise _error(errno.EINVAL)
        if target.status and flags:
            raise _error(errno.EEXIST)
        if target.status and inode_of(target.status) == inode_of(status):
            return
        moved = [(source.path, status)]
        if stat.S_ISDIR(status.st_mode):
            try:
                moved += _walk(source.path)
            except PermissionError as error:
                shown = self._journal.shown(error.filename)
                self._journal.note(f"{shown} cannot be read, so moving it could not be undone.")
                raise
        self._rules.check_move(moved, source.path, target.path, target.status)
        self._unseen.check(target, overwrites=True)
        self._locks.releasing(source.path, content=source.path)
        with self._journal.moving(moved, source.path, target):
            os.rename(
                source.given, target.given, src_dir_fd=source.folder, dst_dir_fd=target.folder
            )
        self._locks.released(source.path)
        self._rules.repositories.changed(source.path, target.path, is_folder=len(moved) > 1)

    def link(self, source: ResolvedPath, target: ResolvedPath) -> None:
        status = source.existing()
        self._rules.check_copy(source.path, status.st_mode, target.path)
        with self._creating(target, status.st_mode):
            folders = {"src_dir_fd": source.folder, "dst_dir_fd": target.folder}
            os.link(source.given, target.given, **folders, follow_symlinks=False)

    def symlink(self, text: str, target: ResolvedPath) -> None:
        with self._creating(target, stat.S_IFLNK):
            os.symlink(text, target.given, dir_fd=target.folder)
        self.check_content(inode_of(os.lstat(target.name, dir_fd=target.folder)))

    def make_folder(self, target: ResolvedPath, mode: int, umask: int) -> None:
        with _umask(umask), self._creating(target, stat.S_IFDIR):
            os.mkdir(target.given, mode, dir_fd=target.folder)

    def make_node(self, target: ResolvedPath, mode: int, umask: int) -> None:
        if stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
            raise _error(errno.EPERM)
        with _umask(umask), self._creating(target, mode):
            os.mknod(target.given, mode, dir_fd=target.folder)

    def make_socket(self, target: ResolvedPath, bind: Callable[[], None], umask: int) -> None:
        if target.status:
            raise _error(errno.EADDRINUSE)
        with _umask(umask), self._creating(target, stat.S_IFSOCK):
            bind()

    def set_mode(self, target: ResolvedPath, mode: int) -> None:
        status = target.existing()
        if stat.S_ISLNK(status.st_mode):
            raise _error(errno.EOPNOTSUPP)
        if mode == stat.S_IMODE(status.st_mode):
            return
        # An error would fail `tar` and `cp -a`, which set the mode of their target folder.
        if target.name == ".":
            self._journal.note("The workspace's own folder keeps its permissions.")
            return
        if stat.S_ISREG(status.st_mode):
            self._rules.check_status_change(target.path, status.st_mode)
            target = self._unshared(target)
        with self._changing_status(target):
            fd = os.open(target.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=target.folder)
            try:
                os.chmod(f"/proc/self/fd/{fd}", mode)
            finally:
                os.close(fd)

    def set_times(self, target: ResolvedPath, times: bytes | None) -> None:
        if stat.S_ISDIR(mode := target.existing().st_mode):  # A folder's time is not recorded.
            self._rules.check_status_change(target.path, mode)
            kernel.set_times(target.folder, target.name, times)
            return
        with self._changing_status(target):
            kernel.set_times(target.folder, target.name, times)

    def set_owner(self, target: ResolvedPath, user: int, group: int) -> None:
        """Accepts or refuses a `chown` without changing anything.

        The sandbox has only one user and one group.
        """
        status = target.existing()
        if user in (-1, status.st_uid) and group in (-1, status.st_gid):
            return
        # Run by root, `tar` and `cp -a` expect this to work, and fail if it does not.
        if os.geteuid() and (user not in (-1, status.st_uid) or group != os.getgid()):
            raise _error(errno.EPERM)
        self._journal.note("No file's owner or group was changed: the sandbox does not do that.")

    def set_attribute(self, target: ResolvedPath) -> None:
        """Refuses extended attributes with EOPNOTSUPP, after which programs go on without them."""
        target.existing()
        raise _error(errno.EOPNOTSUPP)

    def check_access(self, target: ResolvedPath, mode: int) -> None:
        target.existing()
        if not os.access(target.name, mode, dir_fd=target.folder, effective_ids=True):
            raise _error(errno.EACCES)

    def check_content(self, inode: Inode) -> None:
        """Renames a file that was written, and has turned out to hold what a run may not write."""
        for path in self._journal.paths_of(inode):
            if why := self._rules.content_problem(path):
                with suppress(OSError):
                    self._set_aside(path, why)

    def check_open_files(self) -> None:
        """Checks git's config files while they are open, since the user's git may read them."""
        for inode in list(self._journal.open_files):
            if any(map(self._rules.is_read_by_git, self._journal.paths_of(inode))):
                self.check_content(inode)

    def _set_aside(self, path: str, why: str) -> None:
        parent, _, name = path.rpartition("/")
        folder = os.open(parent, os.O_PATH | os.O_DIRECTORY)
        try:
            names = (f"{name}.refused{number or ''}" for number in range(1000))
            aside = next(each for each in names if not disk.status_in(folder, each))
            target = ResolvedPath(f"{parent}/{aside}", folder, aside, None)
            with self._journal.moving([(path, os.lstat(name, dir_fd=folder))], path, target):
                os.rename(name, aside, src_dir_fd=folder, dst_dir_fd=folder)
            self._journal.note(f"{why} What was written is in {aside} instead.", is_error=True)
            self._journal.put_back(ResolvedPath(path, folder, name, None))
        finally:
            os.close(folder)

    def _unshared(self, target: ResolvedPath) -> ResolvedPath:
        """Gives a hard-linked file its own copy, since another name may be outside or protected."""
        status = target.existing()
        if status.st_nlink == 1 or self._journal.has_written(inode_of(status)):
            return target
        self._journal.require_space(target.path, status.st_size, is_copy=True)
        with self._journal.changing(target, saves=True) as outcome:
            with disk.open_in(target.folder, target.name) as content:
                disk.write_in(target.folder, target.name, content, durable=False)
            outcome[target.path] = os.lstat(target.name, dir_fd=target.folder)
        return target._replace(status=outcome[target.path])

    @contextmanager
    def _creating(self, target: ResolvedPath, mode: int) -> Iterator[None]:
        if target.status:
            raise _error(errno.EEXIST)
        self._rules.check_new(target.path, mode)
        with self._journal.changing(target) as outcome:
            yield
            outcome[target.path] = os.lstat(target.name, dir_fd=target.folder)

    @contextmanager
    def _changing_status(self, target: ResolvedPath) -> Iterator[None]:
        self._rules.check_status_change(target.path, target.existing().st_mode)
        self._unseen.check(target, overwrites=False)
        with self._journal.changing(target) as outcome:
            yield
            outcome[target.path] = os.lstat(target.name, dir_fd=target.folder)


def _walk(top: str) -> list[tuple[str, os.stat_result]]:
    """Returns all that a folder holds, parents first."""
    found, folders = [], [top]
    for folder in folders:
        with os.scandir(folder) as entries:
            for entry in entries:
                found.append((entry.path, status := entry.stat(follow_symlinks=False)))
                if stat.S_ISDIR(status.st_mode):
                    folders.append(entry.path)
    return found


@contextmanager
def _umask(mask: int) -> Iterator[None]:
    earlier = os.umask(mask)
    try:
        yield
    finally:
        os.umask(earlier)


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
