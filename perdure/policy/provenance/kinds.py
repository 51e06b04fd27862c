"""The built-in tools, by what they bring in and send out. Any other tool may do both."""

from perdure.policy.provenance import instructions
from perdure.tools.base import EffectClass, Tool, ToolEnvironment
from perdure.tools.sensitive.names import is_instruction_file
from perdure.tools.tool_names import CLARIFY, RESERVED
from perdure.tools.workspace.globs import Globs

FETCHES = frozenset({"web_fetch", "browser_navigate"})
WEB = FETCHES | {
    "web_search",
    "browser_snapshot",
    "browser_click",
    "browser_type",
    "browser_screenshot",
}
FILE_EDITS = frozenset({"write_file", "patch"})
SKILL_READS = frozenset({"skills_list", "skill_view"})
INSTRUCTION_STORES = frozenset({"memory", "skill_manage", "schedule"})
"""Tools that store instructions for later runs."""
NO_NEW_TEXT = frozenset(
    {*RESERVED, *INSTRUCTION_STORES, "todo", "set_state", "send_message", "delegate_task"}
)
"""Tools whose results hold nothing that the agent has not read or written before."""
BUILT_IN = frozenset(
    {*WEB, *NO_NEW_TEXT, *SKILL_READS, *FILE_EDITS, CLARIFY, "session_search"}
    | {"read_file", "search_files", "terminal", "execute_code", "process"}
)


def why_no_source(tool: Tool) -> str | None:
    """Returns why a `tool` source cannot call this tool, if it cannot."""
    if tool.spec.name in {*NO_NEW_TEXT, CLARIFY}:
        return f"`{tool.spec.name}` gives nothing to read, so it cannot be a source."
    if tool.traits.effect_class is not EffectClass.READ:
        return f"`{tool.spec.name}` may change something, and a source only reads."
    return None


def holds_instructions(tool_env: ToolEnvironment, name: str) -> bool:
    """Whether agents load this file of the workspace as instructions. Blocks."""
    return is_instruction_file(name) or bool(Globs(instructions.globs(tool_env)).match(name))
