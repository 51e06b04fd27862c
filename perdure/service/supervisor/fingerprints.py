"""Cheap ways to tell whether the running service is the one that this command would start."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.core.ids import derived_id
from perdure.service.temporal.cluster import CLUSTER_VARIABLES, is_external

if TYPE_CHECKING:
    from perdure.config.settings import Settings


def code() -> str:
    """A hash that changes when Perdure is upgraded, edited or run from another environment."""
    return derived_id(sys.prefix, *sorted(_sources(str(Path(__file__).resolve().parents[2]))))


def backends(settings: Settings) -> dict[str, str]:
    """The settings that a command and the service must agree on, hashed since some are secret."""
    names = ["PERDURE_DATABASE_URL", "PERDURE_PAYLOAD_KEY"]
    if is_external(settings):
        names += [*CLUSTER_VARIABLES, "TEMPORAL_NAMESPACE"]
    return {name: derived_id(value) for name in names if (value := settings.get(name))}


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py") and entry.is_file():
                found = entry.stat()
                yield entry.path, found.st_size, found.st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)
