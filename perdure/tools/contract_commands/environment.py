"""The environment variables that a contract's command gets. The functions here do blocking I/O."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from perdure.config.settings import is_secret, looks_secret
from perdure.contracts.rights import CommandRights
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.contract_commands import inspection
from perdure.tools.contract_commands.confinement import Confinement
from perdure.tools.contract_commands.programs import SHELLS
from perdure.tools.sandbox import bubblewrap
from perdure.tools.shell.process import owner_environment

PYTHON_START = Path(__file__).parent / "python_start"

_ROUTE = re.compile(r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE")
_SETS_PYTHONPATH = re.compile(r"((?:^|[;&|(\n])\s*(?:export |env )?(?:\w+=\S* +)*)PYTHONPATH=")
_PREFIXES = {
    "gh": ("GH_", "GITHUB_"),
    "glab": ("GITLAB_",),
    "az": ("AZURE_",),
    "slack_sdk": ("SLACK_",),
    **dict.fromkeys(("boto3", "botocore"), ("AWS_",)),
    **dict.fromkeys(("psql", "psycopg", "psycopg2"), ("PG",)),
}
"""The prefixes of the variables that a program or library reads, if not its own name."""


def variables(
    command: CommandRights, tool_env: ToolEnvironment, how: Confinement
) -> dict[str, str]:
    """Returns the command's environment. Raises ToolError if a secret that it names is not set."""
    passed = _without_secrets(tool_env, how) | _python_guard(tool_env, how)
    for name in command.secrets:
        if not (value := tool_env.secret(name)):
            raise ToolError(
                f"The secret {name} is not set. Store it with `perdure config set {name}`."
            )
        passed[name] = value
    return passed


def with_python_guard(argv: Sequence[str]) -> list[str]:
    """Renames PYTHONPATH in a command that sets it, so that the import guard stays on."""
    words, program = list(argv), argv[0].rpartition("/")[2]
    for index, word in enumerate(words[1:], 1):
        if program == "env" and word.startswith("PYTHONPATH="):
            words[index] = f"PERDURE_{word}"
        elif program in SHELLS and not word.startswith("-"):
            words[index] = _SETS_PYTHONPATH.sub(r"\1PERDURE_PYTHONPATH=", word)
            break
    return words


def withheld(command: CommandRights, tool_env: ToolEnvironment, how: Confinement) -> list[str]:
    """Returns the variables that are set, and that the command seems to read but does not get."""
    lacking = owner_environment(tool_env).keys() - {
        *_without_secrets(tool_env, how),
        *command.secrets,
    }
    text = re.sub(r"\{secret\.\w+\}", "", " ".join(how.findings.texts))
    words = set(re.findall(r"[A-Z_][A-Z0-9_]+", text))
    used = how.findings.programs | (how.findings.libraries - sys.stdlib_module_names)
    own = (_PREFIXES.get(name, (f"{name.upper()}_",)) for name in used)
    prefixes = tuple(prefix for each in own for prefix in each)
    is_read = (n for n in lacking if n in words or (n.startswith(prefixes) and looks_secret(n, "")))
    return sorted(set(is_read) - {"PWD", "OLDPWD", "SHELL", "PYTHONPATH", "TMPDIR"})


def _without_secrets(tool_env: ToolEnvironment, how: Confinement) -> dict[str, str]:
    if how.is_sandboxed:
        return bubblewrap.environment(tool_env)
    stored = tool_env.settings.dotenv()

    def is_withheld(name: str, value: str) -> bool:
        is_stored_secret = name in stored and is_secret(name, value)
        is_one = is_stored_secret or looks_secret(name, value) or name in tool_env.secret_names
        return is_one and not _ROUTE.fullmatch(name)

    passed = {
        n: value for n, value in owner_environment(tool_env).items() if not is_withheld(n, value)
    }
    if how.model_folders and not how.can_load_model_code:
        for folder in (tool_env.workspace, tool_env.project):
            passed["PATH"] = inspection.path_outside(passed["PATH"], folder)
    return passed


def _python_guard(tool_env: ToolEnvironment, how: Confinement) -> dict[str, str]:
    """Returns the variables that load and configure `python_start/sitecustomize.py`."""
    if not how.model_folders:
        return {}

    def listed(paths: set[Path]) -> str:
        copies = tool_env.worktree.copies(paths) if tool_env.worktree else ()
        return os.pathsep.join(sorted(map(str, {*paths, *copies})))

    inherited = None if how.is_sandboxed else tool_env.settings.environ.get("PYTHONPATH")
    guard = {
        "PYTHONPATH": str(PYTHON_START),
        "PERDURE_PYTHONPATH": inherited or "",
        "PERDURE_MODEL_FOLDERS": listed({*how.model_folders, tool_env.workspace}),
        "PERDURE_SCRIPTS": listed({*how.findings.scripts, *tool_env.protected}),
        "PERDURE_MODULES": listed(how.findings.own_modules),
    }
    if not how.can_load_model_code:
        guard["PERDURE_ONLY_MODULES"] = "1"
    return guard
