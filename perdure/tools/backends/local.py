"""The backends that run commands on this machine, with bubblewrap or without."""

from perdure.tools.backends import named
from perdure.tools.backends.base import Backend, CommandRequest
from perdure.tools.base import ToolEnvironment
from perdure.tools.sandbox import bubblewrap


class Local(Backend):
    def command(self, request: CommandRequest) -> list[str]:
        return list(request.argv)


class Bubblewrap(Local):
    confined = True

    def __init__(self, tool_env: ToolEnvironment) -> None:
        self._tool_env = tool_env

    def command(self, request: CommandRequest) -> list[str]:
        return bubblewrap.confine(self._tool_env, request.argv, request.read_only)[0]


def backend_for(tool_env: ToolEnvironment) -> Backend:
    """Returns the backend that `sandbox` names.

    This does blocking I/O. Raises ToolError if it cannot work here.
    """
    bubblewrap.require(tool_env)
    return named.backend(tool_env) or (
        Bubblewrap(tool_env) if bubblewrap.is_sandboxed(tool_env) else Local()
    )
