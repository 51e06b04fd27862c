"""Warns of a contract whose runs would wait for approval of a sensitive file, or see it masked."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from perdure.config.settings import Settings
from perdure.contracts.loader import ContractFile
from perdure.contracts.rules import RuleViolation
from perdure.contracts.templates import strings
from perdure.tools.base import Tool, ToolEnvironment, ToolError
from perdure.tools.files import workspace_paths
from perdure.tools.sensitive import access, commands, names

_FILE_TOOLS = frozenset({"read_file", "write_file", "patch", "search_files"})
_READ_BY_THE_MODEL = ("outcome", "instructions", "sources", "verifier")
_PATH = re.compile(r"[\w./@+-]{0,255}\w")


def sensitive_file_findings(
    file: ContractFile, tools: Mapping[str, Tool], settings: Settings
) -> Iterator[RuleViolation]:
    contract, authority = file.contract, file.contract.authority
    runs_commands = any(tool.traits.runs_model_code for tool in tools.values())
    if contract.steps or not (runs_commands or contract.sources or _FILE_TOOLS & tools.keys()):
        return
    tool_env = ToolEnvironment(
        settings, file.workspace, sandbox=authority.sandbox, contract=contract
    )
    reported: set[str] = set()
    for location, text in strings(contract.dump()):
        words = _PATH.findall(text) if location[0] in _READ_BY_THE_MODEL else ()
        for word in dict.fromkeys(w for w in words if _may_be_sensitive(w) and w not in reported):
            with suppress(ToolError):
                if why := access.reason(tool_env, word):
                    reported.add(word)
                    cause = f"{why}, so its secrets are masked, and a model must ask to use it."
                    yield RuleViolation(location, cause, _fix([word]), is_warning=True)
    if runs_commands and authority.network and authority.sandbox != "none":
        top = workspace_paths.root(tool_env)
        inside = (path for path in commands.masked_files(tool_env) if path.is_relative_to(top))
        if masked := sorted({path.relative_to(top).as_posix() for path in inside} - reported):
            cause = f"The model's commands see {', '.join(masked)} with the secrets masked."
            yield RuleViolation(("authority", "network"), cause, _fix(masked), is_warning=True)


def _may_be_sensitive(word: str) -> bool:
    return word.startswith(".") or names.kind_of(f"/{word}", "") is not None


def _fix(paths: list[str]) -> str:
    return f"If a run needs it as it is, add `sensitive_files: {json.dumps(paths)}` to `authority`."
