"""Which system calls go to the supervisor, as a classic BPF program."""

import errno
import os
import struct

_MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
"""For each architecture, its column in the table below and its AUDIT_ARCH value."""

_NUMBERS: dict[str, tuple[int, int | None]] = {
    "openat": (257, 56),
    "open": (2, None),
    "creat": (85, None),
    "truncate": (76, 45),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "rmdir": (84, None),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "access": (21, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "bind": (49, 200),
    "openat2": (437, 437),
    "io_uring_setup": (425, 425),
    "seccomp": (317, 277),
}

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_ONLY_WITH_FLAGS = {
    "open": (1, _WRITING),
    "openat": (2, _WRITING),
    "access": (1, os.W_OK),
    "faccessat": (2, os.W_OK),
    "faccessat2": (2, os.W_OK),
}
"""Calls that are intercepted only with certain flags: the argument's position, and its bits."""
_HIDDEN = ("openat2", "io_uring_setup")
"""Calls that fail with ENOSYS, since a filter cannot see their flags.

Programs fall back to the older calls.
"""

_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_SET, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000


def numbers() -> dict[str, int]:
    """Returns this machine's system call numbers by name.

    Raises OSError on an unknown architecture.
    """
    if (machine := os.uname().machine) not in _MACHINES:
        raise OSError(errno.ENOSYS, f"The architecture {machine} is not supported")
    column, _ = _MACHINES[machine]
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}


def program() -> bytes:
    calls = {name: number for name, number in numbers().items() if name != "seccomp"}
    _, architecture = _MACHINES[os.uname().machine]
    code = [
        _instruction(_LOAD, _ARCHITECTURE_AT),
        _instruction(_JUMP_IF_EQUAL, architecture, skip_if_true=1),
        _instruction(_RETURN, _ALLOW),
        _instruction(_LOAD, _NUMBER_AT),
    ]
    for name, number in calls.items():
        decision = _decision(name)
        code += [_instruction(_JUMP_IF_EQUAL, number, skip_if_false=len(decision)), *decision]
    return b"".join([*code, _instruction(_RETURN, _ALLOW)])


def _decision(name: str) -> list[bytes]:
    if name in _HIDDEN:
        return [_instruction(_RETURN, _FAIL | errno.ENOSYS)]
    if name not in _ONLY_WITH_FLAGS:
        return [_instruction(_RETURN, _NOTIFY)]
    position, bits = _ONLY_WITH_FLAGS[name]
    return [
        _instruction(_LOAD, _ARGUMENTS_AT + 8 * position),
        _instruction(_JUMP_IF_SET, bits, skip_if_false=1),
        _instruction(_RETURN, _NOTIFY),
        _instruction(_RETURN, _ALLOW),
    ]


def _instruction(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)
