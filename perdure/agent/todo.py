"""`todo`: the agent's task list. It is kept beside the transcript, to outlast compression."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from perdure.core.messages import JsonObject
from perdure.tools.base import EffectClass, Invocation, InvocationResult, ToolTraits
from perdure.tools.typed import Arguments, TypedTool

if TYPE_CHECKING:
    from sqlmodel import Session

_CHECKBOXES = {"pending": " ", "doing": ">", "done": "x"}


class _Task(Arguments):
    text: str = Field(max_length=500)
    status: Literal["pending", "doing", "done"] = "pending"


class _TodoArguments(Arguments):
    tasks: list[_Task] | None = Field(default=None, max_length=100)
    """The whole list. Leave it out to read the list."""


class Todo(TypedTool[_TodoArguments]):
    traits = ToolTraits(EffectClass.READ)

    def __init__(self) -> None:
        super().__init__("todo", "Keep a task list for work of several steps.", _TodoArguments)

    async def run(self, call: Invocation) -> InvocationResult:
        return InvocationResult(
            shown(await call.tool_env.require_store().write(_save, call)) or "No tasks."
        )


def shown(tasks: list[JsonObject]) -> str:
    return "\n".join(f"[{_CHECKBOXES[task['status']]}] {task['text']}" for task in tasks)


def _save(db: "Session", call: Invocation) -> list[JsonObject]:
    from perdure.store.tables import TranscriptRow

    transcript = db.get_one(TranscriptRow, call.tool_env.transcript_id)
    if (tasks := call.arguments["tasks"]) is not None:
        transcript.todo = tasks
    return transcript.todo
