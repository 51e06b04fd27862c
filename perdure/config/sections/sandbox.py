"""The `sandbox` section."""

from typing import Annotated

from pydantic import Field

from perdure.config.sections.retention import Size
from perdure.core.fields import Many, PositiveCount, Section, matching

_Path = Annotated[str, matching(r"~?/[^\0]*", "a path here", "Start it with `/` or `~/`.")]


class SandboxConfig(Section):
    memory: Size | None = None
    """For one command, such as `8GB`. By default, four fifths of the machine's.

    It misses unattached System V segments and a command's own `tmpfs`.
    """
    processes: Annotated[PositiveCount, Field(ge=8, le=10**6)] = 4096
    """Processes and threads of one command, at once."""
    scratch: Size = 2 * 10**10
    """What `/tmp` and `/dev/shm` of one run or conversation may hold, but never more than four
    fifths of the room on the home's disk."""
    readable: Many[_Path] = ()
    """Further files and folders that commands may read, such as `/data/models`."""
