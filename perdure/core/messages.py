"""The one message model. Providers translate to and from it; nothing else sees a wire format."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

JsonObject = dict[str, Any]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Text(_Frozen):
    kind: Literal["text"] = "text"
    text: str
    echo: JsonObject | None = None
    """Fields that the model which wrote this part needs back, such as a Responses `phase`."""


class Image(_Frozen):
    kind: Literal["image"] = "image"
    media_type: str
    data: str
    """In base64."""

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class Reasoning(_Frozen):
    """Shown only on request. It goes back unchanged to the model that made it, and to no other."""

    kind: Literal["reasoning"] = "reasoning"
    echo: JsonObject = Field(default_factory=dict)
    inline: str | None = None
    """Reasoning that the model wrote into its text, with the tags.

    It is used in place of `echo`.
    """


class ToolCall(_Frozen):
    kind: Literal["call"] = "call"
    id: str
    """Generated on receipt, because some servers repeat their ids or send none."""
    name: str
    arguments: JsonObject = Field(default_factory=dict)
    problem: str | None = None
    """Why this call must not run, such as arguments that were not JSON. The model is told."""
    echo: JsonObject | None = None


class ToolResult(_Frozen):
    kind: Literal["result"] = "result"
    call_id: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Part = Annotated[Text | Image | Reasoning | ToolCall | ToolResult, Field(discriminator="kind")]


class Message(_Frozen):
    """One row of a transcript. A `tool` message holds exactly one result."""

    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    model: str | None = None
    """The `provider/model` that wrote an assistant message."""

    @classmethod
    def user(cls, text: str) -> "Message":
        return cls(role="user", parts=(Text(text=text),))

    @classmethod
    def result(
        cls, call_id: str, text: str, *, is_error: bool = False, images: tuple[Image, ...] = ()
    ) -> "Message":
        result = ToolResult(call_id=call_id, text=text, is_error=is_error, images=images)
        return cls(role="tool", parts=(result,))

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text | ToolResult))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


class ToolSpec(_Frozen):
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: JsonObject


class TokenUsage(_Frozen):
    input_tokens: int = 0
    """All of the input, the cached tokens included."""
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    estimated: bool = False
    """The provider reported nothing, so these were counted from the length of the text."""
