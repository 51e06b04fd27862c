"""Asks another machine for one operation of `remote_script.py`, through its backend."""

import errno
import json
import re
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from perdure.core import disk
from perdure.core.ids import random_id
from perdure.tools.backends.base import Backend, CommandRequest, client_environment
from perdure.tools.base import OutcomeUnknown, ToolEnvironment, ToolError, ToolUnavailable
from perdure.tools.files import workspace_paths

SECONDS = 25
"""The time limit for one operation on files."""

_BOOT = (
    "import json,sys;r=json.loads(sys.stdin.buffer.readline());g={};"
    'exec(r["source"],g);g["serve"](r)'
)


class RemoteOperation:
    """One request to another host.

    All that varies goes to standard input, so no shell on the way can interpret it.
    """

    def __init__(
        self, tool_env: ToolEnvironment, backend: Backend, operation: str, **arguments: Any
    ) -> None:
        self._tool_env, self._delimiter = tool_env, f"perdure-{random_id()}:"
        argv = [backend.python, "-I", "-c", _BOOT]
        request = CommandRequest(
            argv, workspace_paths.root(tool_env), network=tool_env.network is True
        )
        self.argv, self.clean_up = backend.command(request), backend.clean_up(request)
        message = {"source": _source(), "mark": self._delimiter, "folder": backend.folder}
        task = {"operation": operation, "arguments": arguments}
        self.stdin = json.dumps(message | task).encode() + b"\n"

    def before_answer(self, output: str) -> str:
        return output.partition(f"\n{self._delimiter}")[0]

    def answer(self, output: str, errors: str) -> Any:
        """Returns the operation's result.

        Raises the OSError that it met, or OutcomeUnknown if no whole answer came.
        """
        name = self._tool_env.sandbox
        try:
            answer = json.loads(output.partition(self._delimiter)[2].partition("\n")[0])
        except ValueError:
            detail = " ".join(errors[-500:].split()) or "The connection ended."
            raise OutcomeUnknown(f"The backend `{name}` gave no answer: {detail}") from None
        if "refused" in answer:
            raise ToolError(f"The backend `{name}` cannot be used: {answer['refused']}")
        if "errno" in answer:
            raise OSError(getattr(errno, answer["errno"] or "EIO", errno.EIO), answer["why"])
        return answer["value"]


def perform(
    tool_env: ToolEnvironment, backend: Backend, operation: str, /, **arguments: Any
) -> Any:
    """Runs an operation that changes something.

    This does blocking I/O. Raises as `RemoteOperation.answer` does.
    """
    task = RemoteOperation(tool_env, backend, operation, **arguments)
    options: dict[str, Any] = {"env": client_environment(tool_env), "capture_output": True}
    options |= {"cwd": workspace_paths.root(tool_env), "start_new_session": True}
    try:
        done = subprocess.run(task.argv, input=task.stdin, timeout=SECONDS, check=False, **options)
    except subprocess.TimeoutExpired:
        return task.answer("", f"It took more than {SECONDS} s.")
    finally:
        if task.clean_up:
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(task.clean_up, input=b"", timeout=5, check=False, **options)
    return task.answer(done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))


def ask(tool_env: ToolEnvironment, backend: Backend, operation: str, /, **arguments: Any) -> Any:
    """Runs an operation that only reads, so that a missing answer leaves nothing in doubt."""
    try:
        return perform(tool_env, backend, operation, **arguments)
    except OutcomeUnknown as error:
        if "Host key verification failed" in str(error):
            fix = "Check the host's key, and connect once by hand to accept it."
            raise ToolError(f"{error} {fix}") from None
        raise ToolUnavailable(str(error)) from None


@cache
def _source() -> str:
    files = Path(disk.__file__), Path(__file__).with_name("remote_script.py")
    joined = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return "from __future__ import annotations\n" + re.sub(
        r"(?m)^from perdure\.(.*\([^)]*\)|.*)", "", joined
    )
