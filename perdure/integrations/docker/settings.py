"""The settings of a backend of type `docker` or `podman`."""

from typing import Annotated

from pydantic import Field

from perdure.config.sections.backends import BackendConfig, Word
from perdure.core.fields import matching

_Size = Annotated[str, matching(r"(?i)\d+(\.\d+)?[kmg]b?", "a size", "Write it like `2g`.")]


class ContainerSettings(BackendConfig):
    image: Word = "docker.io/library/python:3.13-slim"
    """For `docker` and `podman`. It needs `sh`, and Python for `execute_code`. The engine pulls it
    on first use, within the command's time limit."""
    memory: _Size | None = None
    """A container's memory limit, such as `2g`."""
    cpus: float | None = Field(default=None, gt=0, le=4096)
    """A container's limit in processors, such as `1.5`."""
