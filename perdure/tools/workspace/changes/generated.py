"""Recognises the folders that a package manager or a build tool fills, and can fill again."""

from collections.abc import Iterable
from itertools import accumulate

_IDENTIFYING_FILES = ("pyvenv.cfg", "CACHEDIR.TAG")
"""The files that identify a virtual environment, or a folder such as Cargo's `target`."""


def generated_folders(paths: Iterable[str]) -> dict[str, str]:
    """Maps each of these paths that lies in a generated folder to the outermost such folder."""
    parts = {path: path.split("/") for path in paths}
    marked = {"/".join(names[:-1]) for names in parts.values() if names[-1] in _IDENTIFYING_FILES}
    found = {}
    for path, names in parts.items():
        for folder in accumulate(names[:-1], "{}/{}".format):
            if folder in marked or folder.rpartition("/")[2] == "node_modules":
                found[path] = folder
                break
    return found


def own_work_first(paths: Iterable[str]) -> list[str]:
    """Sorts generated files last, so that a truncated list shows a report before build products."""
    generated = generated_folders(paths := list(paths))
    return sorted(paths, key=lambda path: (path in generated, path.count("/"), path))
