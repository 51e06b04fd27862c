"""Plugins that pip has installed."""

import importlib
import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

GROUP = "perdure.plugins"

_SETTLED_NS = 60 * 10**9
"""A folder that changed more recently is not cached: pip makes folders before their files."""

Stamp = tuple[tuple[str, int], ...]

_imported: dict[str, tuple[str, Stamp]] = {}
"""For each entry point's target: its distribution, and its files as they were when imported."""


@dataclass(frozen=True)
class PackagePlugin:
    name: str
    target: str
    """`module`, or `module:function`."""
    where: str
    """The distribution and its version."""

    @property
    def _top(self) -> str:
        return self.target.partition(":")[0].partition(".")[0]

    def version(self) -> object:
        """A value that changes with an upgrade, or an edit to a module that has been imported."""
        _, files = _imported.get(self.target, ("", ()))
        return self.where, _stamp(path for path, _ in files)

    def load(self) -> Any:
        if self._top != "perdure" and _imported.get(self.target) not in (None, self.version()):
            for name in self._modules():
                del sys.modules[name]
        importlib.invalidate_caches()
        module, _, attribute = self.target.partition(":")
        try:
            found = importlib.import_module(module)
        finally:
            files = (getattr(sys.modules[name], "__file__", None) for name in self._modules())
            _imported[self.target] = self.where, _stamp(filter(None, files))
        return getattr(found, attribute) if attribute else found

    def _modules(self) -> list[str]:
        return [name for name in list(sys.modules) if name.partition(".")[0] == self._top]


def environment() -> Stamp:
    """A value that changes when any package is installed or removed."""
    # `python -m` puts the working directory first, and a model may have written there.
    return _stamp(sys.path[1:] if sys.path and _is_here(sys.path[0]) else sys.path)


def installed() -> list[PackagePlugin]:
    return [package for folder, changed in environment() for package in _in(folder, changed)]


def _in(folder: str, changed: int) -> tuple[PackagePlugin, ...]:
    is_settled = time.time_ns() - changed > _SETTLED_NS
    return _remembered(folder, changed) if is_settled else tuple(_scan(folder))


@lru_cache(maxsize=64)
def _remembered(folder: str, _changed: int) -> tuple[PackagePlugin, ...]:
    return tuple(_scan(folder))


def _scan(folder: str) -> Iterator[PackagePlugin]:
    """Finds the plugins in a folder.

    `entry_points()` would parse every package's metadata, and slow each run's start.
    """
    with suppress(OSError), os.scandir(folder) as entries:
        for path in sorted(e.path for e in entries if e.name.endswith((".dist-info", ".egg-info"))):
            with suppress(OSError, ValueError, TypeError, KeyError):
                if f"[{GROUP}]".encode() in Path(path, "entry_points.txt").read_bytes():
                    from importlib.metadata import PathDistribution

                    found = PathDistribution(Path(path))
                    for point in found.entry_points.select(group=GROUP):
                        target = point.value.partition("[")[0].replace(" ", "")
                        yield PackagePlugin(point.name, target, f"{found.name} {found.version}")


def _is_here(folder: str) -> bool:
    try:
        return Path(folder).samefile(".")
    except OSError:
        return False


def _stamp(paths: Iterable[str]) -> Stamp:
    stamp = []
    for path in dict.fromkeys(paths):
        with suppress(OSError):
            stamp.append((path, Path(path).stat().st_mtime_ns))
    return tuple(stamp)
