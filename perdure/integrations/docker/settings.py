"""The settings of a backend of type `docker` or `podman`."""

from typing import Annotated

from pydantic import Field

from perdure.config.sections.backends import BackendConfig, Word
from perdure.core.fields import matching

_Size = Annotated[str, matching(r"(?i)\d+(\.\d+)?[kmg]b?", "a size", "Write it like `2g`.")]


class ContainerSettings(BackendConfig):
    image: Word = "docker.io/library/python:3.13-slim"
    memory: _Size | None = None
    cpus: float | None = Field(default=None, gt=0, le=4096)
