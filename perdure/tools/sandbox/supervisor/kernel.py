"""The Linux interfaces that the standard library lacks, in some builds or in all.

Each function raises OSError.
"""

import ctypes
import fcntl
import os
import signal
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.syscall.restype = _LIBC.process_vm_readv.restype = ctypes.c_long

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_REMOVEDIR = 0x200
AT_SYMLINK_FOLLOW = 0x400
AT_EMPTY_PATH = 0x1000
RENAME_NOREPLACE = 1
RESOLVE_NO_SYMLINKS = 0x04
RESOLVE_IN_ROOT = 0x10
IN_CLOSE_WRITE = 0x08
IN_OPEN = 0x20

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _OPENAT2, _PIDFD_GETFD = 424, 434, 437, 438
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
_MFD_CLOEXEC = 1
_CAPABILITY_VERSION = 0x20080522

_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE_RECV = 1 << 5
"""This flag needs Linux 5.19. Without it, a signal could restart a call that was already made."""
_RECEIVE, _SEND, _ID_VALID = 0xC0502100, 0xC0182101, 0x40082102
_ADD_FD, _SET_FLAGS = 0x40182103, 0x40082104
_CONTINUE, _ADD_FD_AND_SEND, _SYNC_WAKE_UP = 1, 2, 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")
_EVENT = struct.Struct("=iIII")


class SyscallNotification(NamedTuple):
    id: int
    thread: int
    number: int
    arguments: Sequence[int]


class SeccompListener:
    """Receives the system calls that a filter hands over, and answers them."""

    def __init__(self, seccomp_number: int, program: bytes) -> None:
        """Filters the calling thread, and every process that it starts from now on."""
        _checked(_LIBC.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))))
        instructions = ctypes.create_string_buffer(program)
        header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
        flags = _NEW_LISTENER | _WAIT_KILLABLE_RECV
        self.fd = _syscall(seccomp_number, _SET_MODE_FILTER, flags, header)
        with suppress(OSError):  # This flag only saves time, and needs Linux 6.6.
            fcntl.ioctl(self.fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> SyscallNotification:
        fcntl.ioctl(self.fd, _RECEIVE, buffer := bytearray(_NOTIFICATION.size))
        call_id, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
        return SyscallNotification(call_id, thread, number, arguments)

    def require_waiting(self, call_id: int) -> None:
        """Raises OSError if the caller has died, since its process id may have been reused."""
        fcntl.ioctl(self.fd, _ID_VALID, struct.pack("=Q", call_id))

    def pass_on(self, call_id: int) -> None:
        fcntl.ioctl(self.fd, _SEND, _RESPONSE.pack(call_id, 0, 0, _CONTINUE))

    def answer(self, call_id: int, error: int = 0) -> None:
        fcntl.ioctl(self.fd, _SEND, _RESPONSE.pack(call_id, 0, -error, 0))

    def answer_with_file(self, call_id: int, fd: int, flags: int) -> None:
        request = struct.pack("=QIIII", call_id, _ADD_FD_AND_SEND, fd, 0, flags & os.O_CLOEXEC)
        fcntl.ioctl(self.fd, _ADD_FD, request)


class Inotify:
    def __init__(self) -> None:
        self.fd = _checked(_LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def watch(self, fd: int, mask: int) -> int:
        return _checked(_LIBC.inotify_add_watch(self.fd, b"/proc/self/fd/%d" % fd, mask))

    def unwatch(self, watch: int) -> None:
        _LIBC.inotify_rm_watch(self.fd, watch)  # A failure means that the watch is already gone.

    def events(self) -> Iterator[tuple[int, int]]:
        """Yields the watch and the mask of each pending event."""
        with suppress(BlockingIOError):
            while True:
                for watch, mask, _, _ in _EVENT.iter_unpack(os.read(self.fd, 4096)):
                    yield watch, mask


def is_open_for_writing(path: str) -> bool:
    """Whether any process has the file open for writing.

    The kernel grants a read lease only if none has, and only to the file's owner.
    """
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        fcntl.fcntl(
            fd, fcntl.F_SETSIG, signal.SIGURG
        )  # SIGIO, the default, would end this process.
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False


def read_memory(thread: int, address: int, size: int) -> bytes:
    """Reads a thread's memory. The result is shorter than `size` if the mapping ends sooner."""
    buffer = ctypes.create_string_buffer(size)
    local, remote = (struct.pack("PN", at, size) for at in (ctypes.addressof(buffer), address))
    one, no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)
    count = _checked(_LIBC.process_vm_readv(thread, local, one, remote, one, no_flags))
    return buffer.raw[:count]


def open_folder(top: int, path: str, resolve: int) -> int:
    how = struct.pack("=QQQ", os.O_PATH | os.O_DIRECTORY | os.O_CLOEXEC, 0, resolve)
    return _syscall(_OPENAT2, top, os.fsencode(path), how, len(how))


def set_times(folder: int, name: str, times: bytes | None) -> None:
    """Sets a file's times with `utimensat`, since `os.utime` cannot leave one of them as it is."""
    _checked(_LIBC.utimensat(folder, os.fsencode(name), times, AT_SYMLINK_NOFOLLOW))


def open_process(pid: int) -> int:
    """Returns a pidfd, which still refers to this process even if its id is reused."""
    return _syscall(_PIDFD_OPEN, pid, 0)


def signal_process(handle: int, number: int) -> None:
    _syscall(_PIDFD_SEND_SIGNAL, handle, number, 0, 0)


def memory_file() -> int:
    return _checked(_LIBC.memfd_create(b"perdure", _MFD_CLOEXEC))


def bind_socket(process: int, fd: int, address: bytes) -> None:
    """Binds a socket of another process."""
    handle = open_process(process)
    try:
        socket = _syscall(_PIDFD_GETFD, handle, fd, 0)
    finally:
        os.close(handle)
    try:
        _checked(_LIBC.bind(socket, address, len(address)))
    finally:
        os.close(socket)


def drop_capabilities() -> None:
    """Drops this thread's capabilities, so that root gets only what file permissions give."""
    _checked(_LIBC.capset(struct.pack("=Ii", _CAPABILITY_VERSION, 0), bytes(24)))


def signal_when_parent_dies(number: int) -> None:
    _checked(_LIBC.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number)))


def _syscall(*arguments: int | bytes) -> int:
    return _checked(
        _LIBC.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    )


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return result
