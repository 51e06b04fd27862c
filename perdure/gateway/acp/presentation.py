"""How messages, calls and results look to an editor."""

from collections.abc import Iterator
from pathlib import Path

from acp import schema

from perdure.client.sessions.slash.contract_command import as_typed
from perdure.client.sessions.steps import CallView, StepView
from perdure.core.labels import call_label
from perdure.core.messages import Image, JsonObject, Message, ToolResult
from perdure.core.text import fenced

SessionUpdate = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.AgentPlanUpdate
    | schema.AvailableCommandsUpdate
)
Content = (
    schema.ContentToolCallContent
    | schema.FileEditToolCallContent
    | schema.TerminalToolCallContent
    | schema.ToolCallContentSession
)

_TOOLS_BY_KIND: dict[schema.ToolKind, str] = {
    "read": "read_file read_output skills_list skill_view",
    "edit": "write_file patch",
    "search": "search_files session_search find_tools",
    "execute": "terminal execute_code process",
    "fetch": "web_fetch web_search browser_navigate",
    "think": "todo",
}
_KINDS = {tool: kind for kind, tools in _TOOLS_BY_KIND.items() for tool in tools.split()}
_AT_A_PATH = ("read_file", "write_file", "patch")
_PROGRESS: dict[str, schema.PlanEntryStatus] = {"doing": "in_progress", "done": "completed"}


def agent_text(text: str) -> schema.AgentMessageChunk:
    return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text))


def thought(text: str) -> schema.AgentThoughtChunk:
    """A note that is no part of the reply."""
    return schema.AgentThoughtChunk(content=schema.TextContentBlock(text=f"{text}\n\n"))


def user_messages(message: Message) -> Iterator[SessionUpdate]:
    yield schema.UserMessageChunk(content=schema.TextContentBlock(text=as_typed(message.text)))
    for part in message.parts:
        if isinstance(part, Image):
            yield schema.UserMessageChunk(content=_image(part))


def replay_step(step: StepView, workspace: Path) -> Iterator[SessionUpdate]:
    for message in step.user_messages:
        yield from user_messages(message)
    if step.text:
        yield agent_text(step.text)
    for call in step.calls:
        yield call_started(call, workspace)
        yield from call_ended(call, workspace)


def call_started(call: CallView, workspace: Path) -> schema.ToolCallStart:
    path, line = _path(call, workspace), call.arguments.get("offset")
    line = line if isinstance(line, int) and 0 < line < 2**32 else None
    return schema.ToolCallStart(
        tool_call_id=call.id,
        title=call_label(call.tool, call.arguments),
        kind=_KINDS.get(call.tool, "other"),
        status="in_progress",
        locations=[schema.ToolCallLocation(path=path, line=line)] if path else [],
        raw_input=call.arguments,
    )


def call_ended(call: CallView, workspace: Path) -> Iterator[SessionUpdate]:
    result = call.result or ToolResult(call_id="", text="It has no result.", is_error=True)
    content = [] if result.is_error else _edit(call, workspace)
    # Editors render Markdown, in which a result could load an image or pose as a reply.
    content.append(text_content(fenced(result.text)))
    content += (schema.ContentToolCallContent(content=_image(image)) for image in result.images)
    status: schema.ToolCallStatus = "failed" if result.is_error else "completed"
    yield schema.ToolCallProgress(tool_call_id=call.id, status=status, content=content)
    tasks = call.arguments.get("tasks")
    if call.tool == "todo" and not result.is_error and isinstance(tasks, list):
        entries = [_plan_entry(task) for task in tasks if isinstance(task, dict)]
        yield schema.AgentPlanUpdate(entries=entries)


def text_content(text: str) -> Content:
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))


def _image(image: Image) -> schema.ImageContentBlock:
    return schema.ImageContentBlock(data=image.data, mime_type=image.media_type)


def _path(call: CallView, workspace: Path) -> str | None:
    path = call.arguments.get("path")
    return str(workspace / path) if call.tool in _AT_A_PATH and isinstance(path, str) else None


def _edit(call: CallView, workspace: Path) -> list[Content]:
    given, path = call.arguments, _path(call, workspace)
    old, new = given.get("old_string"), given.get("new_string", given.get("content"))
    if not (path and isinstance(new, str) and isinstance(old, str | None)):
        return []
    return [schema.FileEditToolCallContent(path=path, old_text=old, new_text=new)]


def _plan_entry(task: JsonObject) -> schema.PlanEntry:
    status = _PROGRESS.get(str(task.get("status")), "pending")
    return schema.PlanEntry(content=str(task.get("text")), priority="medium", status=status)
