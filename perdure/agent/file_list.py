"""Lists a workspace's top-level files for a job's first message, to save a call or a guess."""

from contextlib import suppress

from perdure.contracts.model import Contract
from perdure.policy.authority import AuthorityLevel, rules_for
from perdure.tools.backends.folders import folder_of
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.sensitive.inventory import run_masker

LABEL = "files in the workspace"

_MOST_NAMES = 40


def file_list(tool_env: ToolEnvironment, contract: Contract) -> str:
    """The list, read with blocking I/O. Empty unless `read_file` needs no approval for any path."""
    if any(
        level is not AuthorityLevel.ALONE for level, _ in rules_for(contract.authority, "read_file")
    ):
        return ""
    names: list[str] = []
    with suppress(OSError, ToolError):
        names = _visible(tool_env, "")
        for folder in [name for name in names if name.endswith("/")][:_MOST_NAMES]:
            with suppress(OSError, ToolError):
                if len(names) + len(inside := _visible(tool_env, folder)) <= _MOST_NAMES:
                    names += inside
    more = [f"and {len(names) - _MOST_NAMES:,} more"] if len(names) > _MOST_NAMES else []
    return run_masker(tool_env).text("\n".join([*sorted(names)[:_MOST_NAMES], *more]))


def _visible(tool_env: ToolEnvironment, prefix: str) -> list[str]:
    folder = folder_of(tool_env)
    names = folder.listing(folder.locate(prefix or ".")).splitlines()
    return [prefix + name for name in names if not name.startswith(".")]
