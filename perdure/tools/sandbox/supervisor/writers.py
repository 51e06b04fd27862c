"""Follows the files that a command has open for writing, to record each as it is when closed.

Recording them at the command's end would take a person's later edit for the command's.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from perdure.tools.sandbox.supervisor import kernel
from perdure.tools.sandbox.supervisor.journal import Journal
from perdure.tools.workspace.changes.record import Inode, inode_of

_WATCHED_AFTER_CLOSING = 256
_RELEASE_SECONDS = 0.5
"""Seconds to wait for a file to be released, since the kernel reports a close before it is done."""
# An open between two closes keeps the kernel from merging them into one event.
_EVENTS = kernel.IN_CLOSE_WRITE | kernel.IN_OPEN


class Writers:
    def __init__(self, journal: Journal, on_closed: Callable[[Inode], None]) -> None:
        self._journal, self._on_closed = journal, on_closed
        self._inodes: dict[int, Inode] = {}
        self._open: dict[int, int] = {}
        """For each watch, how many times the command has the file open."""
        self._closed: dict[int, None] = {}
        """The watches of recently closed files, oldest first.

        A further close is somebody else's.
        """
        self._maybe_shared: set[int] = set()
        """Watches of files that were still open for writing when the command had closed them."""
        self._unwatched: set[Inode] = set()
        self.inotify: kernel.Inotify | None = None

    def opened(self, fd: int, *, is_writing: bool) -> None:
        inode = inode_of(os.fstat(fd))
        self._journal.opened(inode)
        if not is_writing:
            self._journal.closed(inode)
            return
        try:
            self.inotify = self.inotify or kernel.Inotify()
            watch = self.inotify.watch(fd, _EVENTS)
        except OSError as error:
            self._unwatched.add(inode)
            self._journal.note(
                f"Files that it wrote cannot be undone, because inotify is not available "
                f"({error.strerror}). Raise the limits under `fs.inotify`."
            )
            return
        self._inodes[watch] = inode
        self._open[watch] = self._open.get(watch, 0) + 1
        self._closed.pop(watch, None)
        self._maybe_shared.discard(watch)

    def finish(self) -> None:
        """Records the files that are still open. Call it once the command has ended."""
        shared = {self._inodes[watch] for watch in self._maybe_shared}
        deadline = time.monotonic() + _RELEASE_SECONDS
        while (shared := set(filter(self._has_writer, shared))) and time.monotonic() < deadline:
            time.sleep(0.005)
        self.catch_up()
        for inode in self._unwatched | shared:
            self._journal.written_by_another(inode)
        for inode in list(self._journal.open_files):
            self._journal.closed(inode)

    def catch_up(self) -> None:
        for watch, mask in self.inotify.events() if self.inotify else ():
            if mask & kernel.IN_CLOSE_WRITE and watch in self._inodes:
                self._close(watch)

    def _close(self, watch: int) -> None:
        inode = self._inodes[watch]
        if watch not in self._open:
            self._journal.written_by_another(inode)
        elif self._open[watch] > 1:
            self._open[watch] -= 1
        else:
            del self._open[watch]
            self._journal.closed(inode)
            if self._has_writer(inode):
                self._maybe_shared.add(watch)
            else:
                self._closed[watch] = None
            self._on_closed(inode)
        if self.inotify and len(self._closed) > _WATCHED_AFTER_CLOSING:
            oldest = next(iter(self._closed))
            del self._closed[oldest], self._inodes[oldest]
            self.inotify.unwatch(oldest)

    def _has_writer(self, inode: Inode) -> bool:
        with suppress(OSError):
            return any(map(kernel.is_open_for_writing, self._journal.paths_of(inode)[:1]))
        return False
