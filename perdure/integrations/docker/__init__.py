"""Docker and Podman, which take the same command line."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from perdure.config.sections.backends import BackendConfig, Word
from perdure.core.fields import matching
from perdure.registry.plugin import BuiltInPlugin

if TYPE_CHECKING:
    from perdure.tools.backends.base import Backend
    from perdure.tools.base import ToolEnvironment

_Size = Annotated[str, matching(r"(?i)\d+(\.\d+)?[kmg]b?", "a size", "Write it like `2g`.")]


class ContainerConfig(BackendConfig):
    image: Word = "docker.io/library/python:3.13-slim"
    memory: _Size | None = None
    cpus: float | None = Field(default=None, gt=0, le=4096)

    def open(self, tool_env: "ToolEnvironment") -> "Backend":
        from perdure.integrations.docker.backend import Container

        return Container(tool_env, self)


def register(plugin: BuiltInPlugin) -> None:
    plugin.backend("docker", ContainerConfig)
    plugin.backend("podman", ContainerConfig)
