"""Turns a map of paths and their access levels into bubblewrap's mount options."""

import os
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path


class MountAccess(Enum):
    WRITE = auto()
    READ = auto()
    TEMPORARY = auto()
    """A folder that can be written to, and that the run's later commands see too."""
    NONE = auto()
    """An empty folder or file that cannot be written to."""


VISIBLE = (MountAccess.READ, MountAccess.WRITE)

Plan = dict[Path, MountAccess]
"""The access to each resolved path. The deepest rule wins, and a path with no rule can be read."""


@lru_cache(maxsize=512)
def parents(path: Path) -> tuple[Path, ...]:
    """Returns `path.parents`, which is slow to go through, and much the same for each command."""
    return tuple(path.parents)


def lies_in(path: Path, folder: Path) -> bool:
    """A quicker `is_relative_to`, for absolute paths."""
    return path.parts[: len(folder.parts)] == folder.parts


def access_at(plan: Plan, path: Path) -> MountAccess:
    return next((plan[step] for step in (path, *parents(path)) if step in plan), MountAccess.READ)


def seal_ways_through(top: Path, plan: Plan, links: Iterable[tuple[Path, Path]]) -> set[str]:
    """Hides the folders that lead from a temporary folder to a mount inside it.

    A write beside a workspace that lies in a temporary folder must fail like any other. Returns the
    names in the temporary folder at which something is mounted or linked.
    """
    names = set()
    for path in [*plan, *(link for link, _ in links)] if plan[top] is MountAccess.TEMPORARY else ():
        if path != top and lies_in(path, top):
            names.add(name := path.parts[len(top.parts)])
            if path.parent != top:
                plan.setdefault(top / name, MountAccess.NONE)
    return names


def options(
    plan: Plan, links: Iterable[tuple[Path, Path]] = (), temporary: Mapping[Path, Path] = {}
) -> list[str]:
    """Returns bubblewrap's options for the plan.

    `links` are symlinks with their targets, which are created again where the plan hides them.
    `temporary` has the real folder for each temporary one.
    """
    words: list[str | Path] = []
    sealed: list[str | Path] = []
    for path, access in sorted(plan.items()):
        if access is MountAccess.WRITE:
            words += _writable(path, plan)
        elif access is MountAccess.TEMPORARY:
            words += ["--bind", temporary[path], path]
        elif access is MountAccess.READ and path.exists():
            words += ["--ro-bind", path, path]
        elif access is MountAccess.READ or path.is_dir():
            words += ["--tmpfs", path]
            sealed += ["--remount-ro", path]
        else:
            words += ["--ro-bind", os.devnull, path]
    made: list[Path] = []
    for link, target in links:
        in_use = any(lies_in(p, link) for p in plan) or any(lies_in(link, p) for p in made)
        if not in_use and access_at(plan, link) not in VISIBLE:
            words += ["--symlink", target, link]
            made.append(link)
    return [str(word) for word in (*words, *sealed)]


def _writable(top: Path, plan: Plan) -> list[str | Path]:
    """Binds `top`, such that no folder above a guarded path can be renamed and then replaced.

    A mount point cannot be renamed, even when another mount covers it. So each such folder is
    bound onto itself and covered again: left in sight, it would make renames cross devices.
    """
    pins = sorted(
        {
            folder
            for path in plan
            for folder in path.parents
            if top in folder.parents and access_at(plan, folder) is MountAccess.WRITE
        }
    )
    is_machine = top == top.parent
    covers = [pin for pin in pins if pin.parent == top] if is_machine else [top]
    option = "--dev-bind" if is_machine else "--bind"
    folders = [top, *pins, *covers] if pins else [top]
    return [word for folder in folders for word in (option, folder, folder)]
