"""Reads a request to the Responses API, as the Chat Completions request that means the same."""

from typing import Literal

from pydantic import BaseModel, Field, field_validator

from perdure.gateway.http.chat_request import MOST_MESSAGES, ChatMessage, ChatRequest, ContentPart
from perdure.gateway.http.errors import ApiError
from perdure.sessions.threads import ResentHistory

_PART_TYPES = {"input_text": "text", "output_text": "text", "input_image": "image_url"}
_LEFT_OUT = ("reasoning", "function_call")
"""Another model's own steps, in a history that began elsewhere."""


class InputPart(BaseModel):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: str | None = None

    def as_chat_part(self) -> ContentPart:
        kind, url = _PART_TYPES.get(self.type, self.type), self.image_url or ""
        return ContentPart(type=kind, text=self.text, refusal=self.refusal, image_url=url)


class InputItem(BaseModel):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: str | list[InputPart] | None = None
    output: str | list[InputPart] | None = None

    def as_chat_message(self) -> ChatMessage:
        if self.type == "function_call_output":
            return ChatMessage(role="tool", content=_content(self.output))
        if self.type != "message":
            cause = f"An item of the type `{self.type[:40]}` cannot be read."
            raise ApiError(400, cause, "Send messages, or `previous_response_id`.", param="input")
        if self.role is None:
            raise ApiError(400, "A message has no `role`.", "Add it.", param="input")
        return ChatMessage(role=self.role, content=_content(self.content))


def _content(given: str | list[InputPart] | None) -> str | list[ContentPart] | None:
    return [part.as_chat_part() for part in given] if isinstance(given, list) else given


class ResponsesRequest(BaseModel):
    model: str = ""
    input: list[InputItem] = Field(min_length=1, max_length=MOST_MESSAGES - 1)
    """Text alone is one message from the user."""
    instructions: str | None = None
    previous_response_id: str | None = Field(default=None, max_length=200)
    stream: bool | None = None
    metadata: dict[str, str] | None = Field(default=None, max_length=16)
    user: object = None
    background: bool | None = None
    conversation: object = None

    @field_validator("input", mode="before", json_schema_input_type=str | list[InputItem])
    @classmethod
    def _text_as_message(cls, given: object) -> object:
        return [{"role": "user", "content": given}] if isinstance(given, str) else given

    def asked(self) -> ResentHistory:
        """To ignore the two fields that are refused would lose a caller's answer or its history."""
        for name, fix in (
            ("background", "Leave it out, or send the message to /v1/sessions."),
            ("conversation", "Send `previous_response_id`."),
        ):
            if getattr(self, name):
                cause, code = f"`{name}` is not supported.", "unsupported_parameter"
                raise ApiError(400, cause, fix, code=code, param=name)
        messages = [
            ChatMessage(role="system", content=self.instructions),
            *(item.as_chat_message() for item in self.input if item.type not in _LEFT_OUT),
        ]
        # The same words after another response are another request.
        speaker = self.previous_response_id or self.user
        return ChatRequest(messages=messages, user=speaker).asked()
