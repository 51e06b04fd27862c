"""Reads the arguments of each system call, and turns it into an operation on the workspace."""

import ctypes
import os
import struct
from collections.abc import Callable, Sequence
from functools import partial

from perdure.tools.sandbox.supervisor import kernel
from perdure.tools.sandbox.supervisor.caller import CallingThread, PassOn, ResolvedPath
from perdure.tools.sandbox.supervisor.operations import OpenFile, Operations

Operation = Callable[[], OpenFile | None]

_HERE, _NOFOLLOW = kernel.AT_FDCWD, kernel.AT_SYMLINK_NOFOLLOW
_AF_UNIX = struct.pack("=H", 1)
_LONGEST_ADDRESS = 110


def decode(name: str, arguments: Sequence[int], caller: CallingThread, do: Operations) -> Operation:
    """Returns the operation for a system call, without performing it.

    Raises PassOn, or OSError if the caller or its path cannot be read.
    """
    name, arguments = _general_form(name, arguments)
    a, b, c, d, e, *_ = arguments

    def entry(folder: int, address: int) -> ResolvedPath:
        return caller.entry(_int(folder), caller.text(address))

    def file(folder: int, address: int, flags: int = 0) -> ResolvedPath:
        path = caller.text(address) if address else ""
        if not path and (not address or flags & kernel.AT_EMPTY_PATH):
            return caller.open_file(_int(folder))
        return caller.file(_int(folder), path, follow=not flags & _NOFOLLOW)

    match name:
        case "openat":
            is_exclusive = c & os.O_CREAT and c & os.O_EXCL
            target = file(a, b, _NOFOLLOW if is_exclusive or c & os.O_NOFOLLOW else 0)
            return partial(do.open, target, _int(c), d & 0o7777, caller.umask())
        case "truncate":
            return partial(do.truncate, file(_HERE, a), ctypes.c_long(b).value)
        case "renameat2":
            return partial(do.rename, entry(a, b), entry(c, d), _int(e))
        case "mkdirat":
            return partial(do.make_folder, entry(a, b), c & 0o7777, caller.umask())
        case "mknodat":
            return partial(do.make_node, entry(a, b), c & 0xFFFF, caller.umask())
        case "unlinkat":
            return partial(do.remove, entry(a, b), is_folder=bool(c & kernel.AT_REMOVEDIR))
        case "linkat":
            source = file(a, b, e if e & kernel.AT_SYMLINK_FOLLOW else e | _NOFOLLOW)
            return partial(do.link, source, entry(c, d))
        case "symlinkat":
            return partial(do.symlink, caller.text(a), entry(b, c))
        case "fchmodat2":
            return partial(do.set_mode, file(a, b, d), c & 0o7777)
        case "fchownat":
            return partial(do.set_owner, file(a, b, e), _int(c), _int(d))
        case "utimensat" | "futimesat" | "utime":
            return partial(do.set_times, file(a, b, d), _times(name, caller, c))
        case "faccessat2":
            return partial(do.check_access, file(a, b, d), c & 0o7)
        case "xattr":
            return partial(do.set_attribute, file(a, b, c))
        case "bind":
            address = caller.memory(b, min(c & 0xFFFFFFFF, _LONGEST_ADDRESS))
            if not address.startswith(_AF_UNIX):
                raise PassOn
            target = caller.entry(_HERE, os.fsdecode(address[2:].partition(b"\0")[0]))
            bind = partial(_bind, caller.process(), _int(a), target)
            return partial(do.make_socket, target, bind, caller.umask())
    raise PassOn


def _general_form(name: str, arguments: Sequence[int]) -> tuple[str, Sequence[int]]:
    """Rewrites an older call as the newer one that includes it.

    A null path means the descriptor.
    """
    a, b, c, d, *_ = arguments
    forms = {
        "open": ("openat", _HERE, a, b, c),
        "creat": ("openat", _HERE, a, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, b),
        "rename": ("renameat2", _HERE, a, _HERE, b),
        "renameat": ("renameat2", a, b, c, d),
        "mkdir": ("mkdirat", _HERE, a, b),
        "mknod": ("mknodat", _HERE, a, b),
        "rmdir": ("unlinkat", _HERE, a, kernel.AT_REMOVEDIR),
        "unlink": ("unlinkat", _HERE, a),
        "link": ("linkat", _HERE, a, _HERE, b),
        "symlink": ("symlinkat", a, _HERE, b),
        "chmod": ("fchmodat2", _HERE, a, b),
        "fchmod": ("fchmodat2", a, 0, b),
        "fchmodat": ("fchmodat2", a, b, c),
        "chown": ("fchownat", _HERE, a, b, c),
        "lchown": ("fchownat", _HERE, a, b, c, _NOFOLLOW),
        "fchown": ("fchownat", a, 0, b, c),
        "utime": ("utime", _HERE, a, b),
        "utimes": ("futimesat", _HERE, a, b),
        "futimesat": ("futimesat", a, b, c),
        "access": ("faccessat2", _HERE, a, b),
        "faccessat": ("faccessat2", a, b, c),
        **dict.fromkeys(("setxattr", "removexattr"), ("xattr", _HERE, a)),
        **dict.fromkeys(("lsetxattr", "lremovexattr"), ("xattr", _HERE, a, _NOFOLLOW)),
        **dict.fromkeys(("fsetxattr", "fremovexattr"), ("xattr", a)),
    }
    if name not in forms:
        return name, arguments
    general, *given = forms[name]
    return str(general), [*map(int, given), 0, 0, 0, 0]


def _times(name: str, caller: CallingThread, address: int) -> bytes | None:
    """Reads a call's times in the form that `utimensat` takes. None means now."""
    if not address:
        return None
    if name == "utime":
        accessed, modified = struct.unpack("=2q", caller.memory(address, 16))
        return struct.pack("=4q", accessed, 0, modified, 0)
    times = list(struct.unpack("=4q", caller.memory(address, 32)))
    if name == "futimesat":
        times[1::2] = (micro % 1_000_000 * 1000 for micro in times[1::2])
    return struct.pack("=4q", *times)


def _bind(process: int, fd: int, target: ResolvedPath) -> None:
    """Binds a socket, by its whole path if that fits, since programs pass on their address."""
    address = _AF_UNIX + os.fsencode(target.path)
    if len(address) >= _LONGEST_ADDRESS:
        os.fchdir(target.folder)
        address = _AF_UNIX + os.fsencode(target.name)
    kernel.bind_socket(process, fd, address)


def _int(register: int) -> int:
    return ctypes.c_int(register).value
