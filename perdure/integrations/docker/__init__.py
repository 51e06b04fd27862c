"""Docker and Podman, which take the same command line."""

from typing import TYPE_CHECKING

from perdure.integrations.docker.settings import ContainerSettings
from perdure.registry.plugin import BuiltInPlugin

if TYPE_CHECKING:
    from perdure.tools.backends.base import Backend
    from perdure.tools.base import ToolEnvironment


class ContainerConfig(ContainerSettings):
    def open(self, tool_env: "ToolEnvironment") -> "Backend":
        from perdure.integrations.docker.backend import Container

        return Container(tool_env, self)


def register(plugin: BuiltInPlugin) -> None:
    plugin.backend("docker", ContainerConfig)
    plugin.backend("podman", ContainerConfig)
