"""What a sandboxed check changed in the workspace, as an effect in its run's ledger."""

from perdure.tools.base import Invocation, InvocationResult, ToolError
from perdure.tools.shell.terminal import CommandTool, TerminalArguments


class CheckChanges(CommandTool[TerminalArguments]):
    """The tool of those effects. The verifier runs the command itself, so this only undoes it."""

    def __init__(self) -> None:
        super().__init__("verifier command", "", TerminalArguments)

    def script(self, call: Invocation) -> str:
        return self.args(call).command

    async def run(self, call: Invocation) -> InvocationResult:
        raise ToolError("Only the verifier runs a check.")
