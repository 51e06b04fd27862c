"""Ends a sandboxed command that takes too much memory, too many processes or too much scratch disk.

It measures and does not reserve. An ordinary user has no cgroup to rely on, and a limit on address
space would break Node, Go and Java.
"""

import os
import re
import resource
import shutil
import signal
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from perdure.tools.base import ToolEnvironment
from perdure.tools.sandbox import scratch
from perdure.tools.sandbox.supervisor import kernel
from perdure.tools.workspace.changes.record import inode_of

_TICK = 0.1
_SHARE = 0.8
"""The share of the machine's memory, and of the home's disk space, that a command may take."""
_RECOUNT_SECONDS = 2
_QUICK_COUNT = 0.005
_FIELD = re.compile(rb"^(\w+):\s+([0-9]+)", re.MULTILINE)
_RESIDENT = (b"RssAnon", b"RssShmem", b"VmSwap")
_PROPORTIONAL = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
_MOST_COUNTS_KEPT = 1000

_counts: dict[Path, tuple[int, float]] = {}
"""By scratch folder: its size when last counted, and the seconds that this took."""


class Watchdog:
    """Watches one sandbox, and enforces its limits by killing its first process.

    That ends all the others. The methods do brief blocking I/O.
    """

    def __init__(self, tool_env: ToolEnvironment, pid: int) -> None:
        """Starts watching. Call it before the command starts. Raises OSError."""
        config = tool_env.settings.config().sandbox
        self.exceeded = ""
        """The limit that was passed, as a clause that completes "It was ended because it …"."""
        self._memory = config.memory or int(psutil.virtual_memory().total * _SHARE)
        self._processes = config.processes
        self._proc = f"/proc/{pid}/root/proc"
        self._scratch = _Scratch(tool_env, config.scratch, self._unnamed_files)
        with suppress(PermissionError):  # This is denied where bubblewrap is setuid.
            _limit_in_kernel(pid, self._processes)
        self._handle, self._ended = kernel.open_process(pid), threading.Event()
        self._threads = [
            threading.Thread(target=self._watch, args=[check], daemon=True)
            for check in (self._check_processes, self._scratch.check)
        ]
        for thread in self._threads:
            thread.start()

    def finish(self) -> None:
        """Stops watching and checks the scratch folders once more.

        Call it after the command has ended.
        """
        self._ended.set()
        for thread in self._threads:
            thread.join()
        os.close(self._handle)
        with suppress(OSError):
            self.exceeded = self._scratch.finish() or self.exceeded

    def _watch(self, check: Callable[[], str]) -> None:
        while not self._ended.wait(_TICK):
            with suppress(OSError):
                if exceeded := check():
                    self.exceeded = exceeded
                    kernel.signal_process(self._handle, signal.SIGKILL)
                    return

    def _members(self) -> list[str]:
        """Returns the folder of each process in the sandbox's own /proc."""
        with suppress(OSError):
            if Path(self._proc).stat().st_dev != Path("/proc").stat().st_dev:
                names = (path.name for path in Path(self._proc).iterdir())
                return [f"{self._proc}/{name}" for name in names if name.isdigit()]
        return []

    def _check_processes(self) -> str:
        members = self._members()
        statuses = dict(map(_status, members)) if len(members) <= self._processes else {}
        threads = sum(status.get(b"Threads", 0) for status in statuses.values())
        if max(threads, len(members)) > self._processes:
            return f"had more than {self._processes:,} processes and threads{_fix('processes')}"
        held = self._memory_without_a_process(members)
        sizes = {folder: _bytes(status, _RESIDENT) for folder, status in statuses.items()}
        if held + sum(sizes.values()) > self._memory:
            # Resident sizes count a shared page once for each process. Proportional sizes are
            # exact, but slower to read.
            shares = {folder: _fields(f"{folder}/smaps_rollup") for folder in sizes}
            exact = [
                _bytes(share, _PROPORTIONAL) if b"Pss_Anon" in share else sizes[folder]
                for folder, share in shares.items()
                if share or os.path.exists(folder)  # noqa: PTH110 (Path raises if denied)
            ]
            if max(held, sum(exact)) > self._memory:
                return f"used more than {_shown(self._memory)} of memory{_fix('memory')}"
        return ""

    def _memory_without_a_process(self, members: list[str]) -> int:
        """Returns the size of the files from `memfd_create`.

        They count for a process only while it has them mapped.
        """
        files = (found for link, found in _open_files(members) if link.startswith("/memfd:"))
        return sum({inode_of(found): found.st_blocks * 512 for found in files}.values())

    def _unnamed_files(self) -> Iterator[os.stat_result]:
        """Yields the files in the scratch folders that are deleted but still open."""
        tops = (f"{scratch.MOUNT_POINT}/", f"{scratch.SHARED_MEMORY}/")
        return (found for link, found in _open_files(self._members()) if link.startswith(tops))


class _Scratch:
    def __init__(
        self, tool_env: ToolEnvironment, limit: int, unnamed: Callable[[], Iterator[os.stat_result]]
    ) -> None:
        self._tool_env, self._unnamed, self._own = tool_env, unnamed, scratch.own_folder(tool_env)
        self._started = time.time_ns() - 10**7  # A file's time lags by a tick of the kernel.
        self._is_partly_hidden, self._total = False, 0
        if self._own in _counts:
            self._size, self._cost = _counts[self._own]
            self._free, self._counted_at = self._free_space(), time.monotonic()
        else:
            self._count()
        self._total = self._size + self._free
        self._limit = min(limit, int(self._total * _SHARE))
        # A command must be able to remove what an earlier one left.
        self._allowed = max(self._limit, self._size)
        self._was_exceeded = False

    def check(self) -> str:
        age = time.monotonic() - self._counted_at
        is_due = age > max(_RECOUNT_SECONDS, 20 * self._cost) or self._cost < _QUICK_COUNT
        if is_due or (self._may_be_full() and age > self._cost):
            self._count()
        self._was_exceeded = self._size > self._allowed
        return self._message() if self._was_exceeded else ""

    def finish(self) -> str:
        taken = self._free - self._free_space()
        if self._was_exceeded or self._cost < _QUICK_COUNT or taken > self._limit / 1000:
            self._count()
        if not (self._was_exceeded or self._size > self._allowed):
            return ""
        if scratch.may_hold_originals(self._tool_env) or not self._remove_own_files():
            return self._message()
        return f"{self._message()}. The largest files that it wrote there were removed"

    def _remove_own_files(self) -> bool:
        excess, removed = self._size - self._limit * _SHARE, False
        own = [each for each in self._files() if each[1].st_ctime_ns >= self._started]
        for path, found in sorted(own, key=lambda each: -each[1].st_blocks):
            if excess > 0 and stat.S_ISREG(found.st_mode):
                removed |= scratch.remove_file(self._tool_env, Path(path))
                excess -= found.st_blocks * 512
        self._count()
        return removed

    def _may_be_full(self) -> bool:
        return self._size + self._free - self._free_space() > self._allowed

    def _message(self) -> str:
        return f"put more than {_shown(self._limit)} into /tmp and /dev/shm{_fix('scratch')}"

    def _count(self) -> None:
        begun, self._free = time.thread_time(), self._free_space()
        files = [*(found for _, found in self._files()), *self._unnamed()]
        # An empty file takes an inode, and a disk can run out of those too.
        self._size = sum({inode_of(f): max(f.st_blocks, 1) * 512 for f in files}.values())
        if self._is_partly_hidden:  # Then all space that the disk has lost is counted.
            self._size = max(self._size, self._total - self._free)
        self._cost, self._counted_at = time.thread_time() - begun, time.monotonic()
        if len(_counts) > _MOST_COUNTS_KEPT:
            _counts.clear()
        _counts[self._own] = self._size, self._cost

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        return scratch.contents(self._tool_env, self._note_unreadable)

    def _note_unreadable(self) -> None:
        self._is_partly_hidden = True

    def _free_space(self) -> int:
        return shutil.disk_usage(self._own).free


def _limit_in_kernel(pid: int, processes: int) -> None:
    """Sets kernel limits, which apply between two polls.

    The kernel does not limit root's processes.
    """
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")
    # Before Linux 5.14, the limit counts all the user's processes, and not only the sandbox's.
    if tuple(map(int, re.findall("[0-9]+", os.uname().release)[:2])) >= (5, 14):
        most, inherited = 2 * processes, resource.getrlimit(resource.RLIMIT_NPROC)[0]
        if inherited == resource.RLIM_INFINITY or most < inherited:
            resource.prlimit(pid, resource.RLIMIT_NPROC, (most, most))


def _status(folder: str) -> tuple[str, dict[bytes, int]]:
    """Returns the /proc folder and the status of a live thread of the process.

    A process whose first thread has ended shows no memory.
    """
    status = _fields(f"{folder}/status")
    if b"RssAnon" not in status and status.get(b"Threads", 0) > 1:
        with suppress(OSError):
            folder = str([*Path(folder, "task").iterdir()][-1])
            status = _fields(f"{folder}/status")
    return folder, status


def _open_files(members: list[str]) -> Iterator[tuple[str, os.stat_result]]:
    """Yields the files that the processes have open and that have been deleted."""
    for folder in members:
        with suppress(OSError), os.scandir(f"{folder}/fd") as entries:
            for entry in entries:
                with suppress(OSError):
                    if (link := os.readlink(entry)).endswith(" (deleted)"):  # noqa: PTH115
                        yield link, entry.stat()


def _fields(path: str) -> dict[bytes, int]:
    with suppress(OSError):
        return {name: int(value) for name, value in _FIELD.findall(Path(path).read_bytes())}
    return {}


def _bytes(fields: dict[bytes, int], names: tuple[bytes, ...]) -> int:
    return 1024 * sum(fields.get(name, 0) for name in names)


def _shown(size: int) -> str:
    return f"{size / 10**9:.3g} GB" if size >= 10**9 else f"{size / 10**6:.3g} MB"


def _fix(key: str) -> str:
    return f", which is the limit (`sandbox.{key}` in config.yaml)"
