"""Finds Perdure's own installed files.

A model that could change them would have its owner's rights.
"""

import site
import sys
from functools import cache
from pathlib import Path

from perdure.core.disk import real

_RUN_AT_START = ("sitecustomize", "usercustomize")


def paths_in(workspace: Path) -> list[Path]:
    """Returns the resolved paths of the installation that lie in the workspace.

    This is common, since a clone of Perdure with its `.venv` is a likely place for a first chat.
    """
    return [path for path in _paths() if path.is_relative_to(workspace)]


@cache
def _paths() -> list[Path]:
    package = Path(__file__).parents[2]
    environments = [sys.prefix, sys.base_prefix, *[site.USER_SITE] * bool(site.ENABLE_USER_SITE)]
    # An editable install puts the package's parent on the path before Perdure can take it off.
    endings = ("", ".py", ".pyc")
    start_up = [package.parent / f"{name}{end}" for name in _RUN_AT_START for end in endings]
    return [*map(real, (package, *map(Path, filter(None, environments)), *start_up))]
