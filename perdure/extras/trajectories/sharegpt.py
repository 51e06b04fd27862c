"""An example in the ShareGPT format."""

from collections.abc import Iterator

from perdure.core.messages import JsonObject, ToolResult
from perdure.extras.trajectories.examples import Example
from perdure.extras.trajectories.formats import as_json, openai_tools, weight

_HOW_TO_CALL = """\
# Tools
<tools>
{tools}
</tools>

To call one, write a JSON object with its "name" and "arguments" between <tool_call> and \
</tool_call>. Each result comes back between <tool_response> and </tool_response>."""


def sharegpt(example: Example) -> JsonObject:
    listed = "\n".join(map(as_json, openai_tools(example)))
    system = "\n\n".join(
        filter(None, [example.system, listed and _HOW_TO_CALL.format(tools=listed)])
    )
    turns: list[JsonObject] = [{"from": "system", "value": system}] if system else []
    for turn in _sharegpt_turns(example):
        # Loaders want the speakers to alternate.
        if turns and turn["from"] == turns[-1]["from"] == "tool":
            turns[-1]["value"] += f"\n{turn['value']}"
        else:
            turns.append(turn)
    return {"conversations": turns}


def _sharegpt_turns(example: Example) -> Iterator[JsonObject]:
    names: dict[str, str] = {}
    for position, message in enumerate(example.messages):
        if isinstance(result := message.parts[0], ToolResult):
            response = {"name": names[result.call_id], "content": result.text}
            yield {"from": "tool", "value": _tagged("tool_response", response)}
            continue
        names = {call.id: call.name for call in message.calls}
        calls = (
            _tagged("tool_call", {"name": call.name, "arguments": call.arguments})
            for call in message.calls
        )
        value = "\n".join(filter(None, [message.text, *calls]))
        speaker = "human" if message.role == "user" else "gpt"
        yield {"from": speaker, "value": value, **weight(example, position)}


def _tagged(tag: str, value: JsonObject) -> str:
    """Puts JSON in a tag, escaped so that it cannot close the tag and still decodes the same."""
    body = as_json(value).replace("</tool_", "<\\/tool_").replace("<tool_", "\\u003ctool_")
    return f"<{tag}>\n{body}\n</{tag}>"
