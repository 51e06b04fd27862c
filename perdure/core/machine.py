"""Tells this machine or container from others that share its home."""

from functools import cache
from pathlib import Path

from perdure.core.ids import derived_id


@cache
def space(kind: str = "pid") -> str:
    """An id that is equal for processes in the same Linux namespace. Off Linux it is a constant."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return derived_id(boot, str(Path("/proc/self/ns", kind).readlink()))[:8]
    except OSError:
        return "local"
