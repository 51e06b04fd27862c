"""Docker and Podman: a new container for each command."""

import csv
import io
import os

from perdure.integrations.docker.settings import ContainerSettings
from perdure.tools.backends.base import UNATTENDED, Backend, CommandRequest, find_program
from perdure.tools.base import ToolEnvironment
from perdure.tools.sandbox.scratch import CACHE_VARIABLES, SHARED_MEMORY, shared_memory

_CONFINED = (
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    "--pids-limit=2048",
    "--read-only",
)
_FOLDERS = {"HOME": "/nonexistent", **CACHE_VARIABLES}
"""HOME is not writable, since a file that was moved there would be lost with the container."""


class Container(Backend):
    confined = True

    def __init__(self, tool_env: ToolEnvironment, config: ContainerSettings) -> None:
        self.config, self._files = config, tool_env.file_access
        self._program = find_program(tool_env, config.type)

    def unavailable(self) -> str | None:
        if self._program:
            return None
        return f"`{self.config.type}` is not on PATH. Install it, or choose another `sandbox`."

    def command(self, request: CommandRequest) -> list[str]:
        config, top = self.config, request.workspace
        words = [str(self._program), "run", "--rm", "--init", f"--name={request.name}"]
        words += ["--label=perdure", *_CONFINED, f"--user={os.getuid()}:{os.getgid()}"]
        if config.type == "podman" and os.getuid():
            words.append("--userns=keep-id")
        if not request.network:
            words.append("--network=none")
        if config.memory:
            words.append(f"--memory={config.memory}")
        if config.cpus:
            words.append(f"--cpus={config.cpus:g}")
        if request.scratch:
            words.append(_mount("type=bind", f"source={request.scratch}", "target=/tmp"))
            shared = shared_memory(request.scratch)
            words.append(_mount("type=bind", f"source={shared}", f"target={SHARED_MEMORY}"))
        words.append(_mount("type=bind", f"source={top}", f"target={top}"))
        hidden = [
            path for path in (*request.hidden, *self._files.hidden_folders) if top in path.parents
        ]
        for path in sorted({*request.read_only, *self._files.masked_copies}):
            is_shown = path.is_relative_to(top) and not any(map(path.is_relative_to, hidden))
            if is_shown and os.path.exists(path):  # noqa: PTH110 (Path raises if denied)
                source = self._files.masked_copies.get(path, path)
                words.append(_mount("type=bind", f"source={source}", f"target={path}", "readonly"))
        # Podman would otherwise fill the new folder with a copy of what it covers.
        empty = ["notmpcopyup"] if config.type == "podman" else []
        words += [_mount("type=tmpfs", f"target={path}", *empty) for path in hidden]
        variables = UNATTENDED | _FOLDERS
        words += [f"--env={name}={value}" for name, value in variables.items()]
        program, *arguments = request.argv
        return [*words, f"--workdir={top}", f"--entrypoint={program}", config.image, *arguments]

    def clean_up(self, request: CommandRequest) -> list[str]:
        return [str(self._program), "rm", "--force", request.name]


def _mount(*fields: str) -> str:
    """A `--mount` option, quoted as CSV so that a comma in a file's name cannot add a field."""
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return f"--mount={line.getvalue()[:-2]}"
