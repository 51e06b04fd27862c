"""Runs commands on another host, over SSH."""

from typing import TYPE_CHECKING

from perdure.integrations.ssh.settings import SshSettings
from perdure.registry.plugin import BuiltInPlugin

if TYPE_CHECKING:
    from perdure.tools.backends.base import Backend
    from perdure.tools.base import ToolEnvironment


class SshConfig(SshSettings):
    def open(self, tool_env: "ToolEnvironment") -> "Backend":
        from perdure.integrations.ssh.backend import Ssh

        return Ssh(tool_env, self)


def register(plugin: BuiltInPlugin) -> None:
    plugin.backend("ssh", SshConfig)
