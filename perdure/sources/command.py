"""The `command` source: what a shell command prints."""

import asyncio
import re

from perdure.contracts.model import CommandCheck, CommandSource, SetupCommand
from perdure.contracts.templates import render_shell
from perdure.core.durations import format_duration
from perdure.policy.provenance import instructions
from perdure.sources.base import LARGEST, OVER_THE_LIMIT, SourceError, secret_values
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.contract_commands.runner import PreparedCommand
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.process import shell_argv

_TAIL = 1000
_BINARY = re.compile(r"\[[\d,]+ bytes of binary output\]")


async def read(source: CommandSource, tool_env: ToolEnvironment, run_id: str) -> str:
    try:
        ready = await asyncio.to_thread(prepare, source, tool_env, run_id)
        outcome = await ready.run(source.timeout.total_seconds(), limit=LARGEST, merge_stderr=False)
    except ToolError as error:
        raise SourceError(str(error)) from None
    finished = outcome.finished
    if not finished.succeeded:
        limit = f" of {format_duration(source.timeout)}" if finished.timed_out else ""
        last_output = await asyncio.to_thread(
            _tail, finished.errors.strip() or finished.output, tool_env
        )
        lines = (f"The command {finished.ending}{limit}.", last_output, outcome.advice)
        raise SourceError("\n".join(filter(None, lines)), passing=finished.timed_out)
    if finished.truncated:
        raise SourceError(f"The command's output is {OVER_THE_LIMIT}. Filter it, as with `tail`.")
    if _BINARY.fullmatch(finished.output):
        raise SourceError("The command's output is not text.")
    return finished.output


def prepare(
    command: CommandSource | CommandCheck | SetupCommand, tool_env: ToolEnvironment, run_id: str
) -> PreparedCommand:
    """Fills in a command's placeholders and prepares it to run.

    This does blocking I/O. Raises ToolError.
    """
    script, variables = render_shell(command.command, secret_values(tool_env, run_id))
    return PreparedCommand(
        command, tool_env, shell_argv(script), variables, instructions.globs(tool_env)
    )


def _tail(text: str, tool_env: ToolEnvironment) -> str:
    # Masking comes first, because a secret that was cut in half would not be recognised.
    text = run_masker(tool_env).text(text).strip()
    return text if len(text) <= _TAIL else "…" + text[-_TAIL:]
