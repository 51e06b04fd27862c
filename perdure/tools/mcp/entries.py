"""A server's tools as Perdure offers them: under names and schemas that every provider takes."""

import json
import re
from collections import Counter
from typing import Any

from pydantic import BaseModel

from perdure.core.ids import derived_id, short
from perdure.core.messages import JsonObject, ToolSpec
from perdure.tools.mcp import schemas

_LONGEST_NAME = 64
_LONGEST_DESCRIPTION = 4_000
_LARGEST_SCHEMA = 100_000


class ToolEntry(BaseModel):
    own_name: str
    """The server's own name for the tool."""
    spec: ToolSpec
    renamed: dict[str, str]
    """What the server calls the arguments that have another name in `spec`."""
    says_read_only: bool
    says_idempotent: bool
    obstacle: str | None
    """Why the tool cannot be called, if it cannot."""

    @property
    def spellings(self) -> tuple[str, ...]:
        """The names by which the server's settings may refer to the tool."""
        return self.own_name, self.spec.name, self.spec.name.partition("__")[2]


def entries_of(server: str, listed: list[JsonObject]) -> list[ToolEntry]:
    tools = {tool["name"]: tool for tool in listed}
    plain = {own: f"{server}__{re.sub('[^A-Za-z0-9_-]', '_', own)}" for own in tools}
    users = Counter(plain.values())

    def name_of(own: str) -> str:
        name = plain[own]
        if len(name) <= _LONGEST_NAME and (users[name] == 1 or name == f"{server}__{own}"):
            return name
        suffix = short(derived_id(ascii(own)))
        return f"{name[: _LONGEST_NAME - len(suffix) - 1]}_{suffix}"

    return [_entry(name_of(own), tool) for own, tool in tools.items()]


def _entry(name: str, tool: dict[str, Any]) -> ToolEntry:
    schema, obstacle = tool.get("inputSchema", {}), None
    if len(json.dumps(schema)) > _LARGEST_SCHEMA:
        schema, obstacle = {}, f"The schema of {name} is over the limit of 100 KB."
    if tool.get("execution", {}).get("taskSupport") == "required":
        obstacle = f"{name} runs only as an MCP task, which Perdure does not start."
    parameters, renamed = schemas.with_plain_names(schemas.portable(schema))
    description = tool.get("description") or tool.get("title") or tool["name"]
    hints = tool.get("annotations", {})
    return ToolEntry(
        own_name=tool["name"],
        spec=ToolSpec(
            name=name, description=description[:_LONGEST_DESCRIPTION], parameters=parameters
        ),
        renamed=renamed,
        says_read_only=hints.get("readOnlyHint") is True,
        says_idempotent=hints.get("idempotentHint") is True,
        obstacle=obstacle,
    )
