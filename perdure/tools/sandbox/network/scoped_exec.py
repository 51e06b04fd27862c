"""A program that runs its arguments, unable to reach any abstract Unix socket but their own.

Such a socket has no file to hide, and comes with the host's network. X11 and D-Bus listen on them.
"""

import ctypes
import os
import signal
import struct
import sys

_CREATE_RULESET, _RESTRICT_SELF = 444, 446
_ASK_FOR_VERSION, _SCOPE_ABSTRACT_SOCKETS, _FIRST_VERSION = 1, 1, 6
_PR_SET_NO_NEW_PRIVS = 38
_LIBC = ctypes.CDLL(None, use_errno=True)


def is_supported() -> bool:
    """Whether the kernel's Landlock can scope abstract sockets, which needs Linux 6.12 or later."""
    version: int = _LIBC.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_FOR_VERSION)
    return version >= _FIRST_VERSION


def _restrict() -> None:
    attributes = struct.pack("=3Q", 0, 0, _SCOPE_ABSTRACT_SOCKETS)
    rules = _LIBC.syscall(_CREATE_RULESET, attributes, ctypes.c_size_t(len(attributes)), 0)
    _LIBC.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    if rules < 0 or _LIBC.syscall(_RESTRICT_SELF, rules, 0):
        sys.exit(f"The kernel refused Landlock: {os.strerror(ctypes.get_errno())}")


if __name__ == "__main__":
    _restrict()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(sys.argv[1], sys.argv[1:])
