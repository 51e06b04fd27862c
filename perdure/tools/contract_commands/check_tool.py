"""What a sandboxed check changed in the workspace, as an effect in its run's ledger."""

from perdure.tools.base import Call, Result, ToolError
from perdure.tools.terminal import Command, TerminalArguments


class CheckChanges(Command[TerminalArguments]):
    """The verifier runs the command itself, so this is only ever undone."""

    def __init__(self) -> None:
        super().__init__("verifier command", "", TerminalArguments)

    def script(self, call: Call) -> str:
        return self.args(call).command

    async def run(self, call: Call) -> Result:
        raise ToolError("Only the verifier runs a check.")
