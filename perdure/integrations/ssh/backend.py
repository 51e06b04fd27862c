"""Another host, through the system's `ssh`."""

import shlex
from pathlib import Path

from perdure.integrations.ssh.settings import SshSettings
from perdure.tools.backends.base import Backend, CommandRequest, find_program
from perdure.tools.base import ToolEnvironment

# The command line wins over every config file.
_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "ClearAllForwardings=yes",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "ControlPath=none",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "LogLevel=ERROR",
)


class Ssh(Backend):
    def __init__(self, tool_env: ToolEnvironment, config: SshSettings) -> None:
        self.config = config
        self.confined, self.folder, self.python = config.isolated, config.folder, config.python
        self._program = find_program(tool_env, "ssh")
        self._base = tool_env.settings.config_file.parent

    def unavailable(self) -> str | None:
        return None if self._program else "`ssh` is not on PATH. Install the OpenSSH client."

    def command(self, request: CommandRequest) -> list[str]:
        config = self.config
        words = [str(self._program), "-T", *(f"-o{option}" for option in _OPTIONS)]
        for flag, value in (("-l", config.user), ("-p", config.port)):
            words += [flag, str(value)] if value else []
        for flag, file in (("-i", config.key), ("-F", config.config)):
            words += [flag, str(self._base / Path(file).expanduser())] if file else []
        return [*words, "--", str(config.host), shlex.join(request.argv)]
