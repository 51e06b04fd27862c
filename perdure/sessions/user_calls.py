"""Tool calls that a person's message asks for: `!command`, `/SKILL-NAME` and `@file`.

They are the inputs of the turn's run, and take the place of the model's first reply. So they pass
the same checks as a model's calls, and are recorded and undone in the same way.
"""

from perdure.core.messages import JsonObject, Message, Text, ToolCall
from perdure.providers.reply_validation import tool_call

COMMAND, SKILL, FILES = "command", "skill", "files"
TOOLS = {COMMAND: "terminal", SKILL: "skill_view", FILES: "read_file"}

_COMMAND_SECONDS = 600
_AFTER_COMMAND = "[The user ran that command, and has seen its output.]"


def reply_at(inputs: JsonObject, steps_taken: int) -> Message | None:
    """What stands for the model's reply at this step of the turn. None if the model is called."""
    if steps_taken:
        closing = Message(role="assistant", parts=(Text(text=_AFTER_COMMAND),))
        return closing if COMMAND in inputs else None
    return Message(role="assistant", parts=tuple(_calls(inputs))) if inputs else None


def _calls(inputs: JsonObject) -> list[ToolCall]:
    if command := inputs.get(COMMAND):
        return [tool_call(TOOLS[COMMAND], {"command": command, "timeout": _COMMAND_SECONDS})]
    skill = [tool_call(TOOLS[SKILL], {"name": inputs[SKILL]})] if SKILL in inputs else []
    return [*skill, *(tool_call(TOOLS[FILES], {"path": path}) for path in inputs.get(FILES, ()))]
