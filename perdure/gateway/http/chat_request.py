"""Reads a Chat Completions request. Fields that an agent has no use for are ignored."""

from typing import Literal

from pydantic import BaseModel, Field

from perdure.core.data_markers import as_data
from perdure.core.errors import UsageError
from perdure.core.messages import Image, Message, Text
from perdure.gateway.http.routing import image_from
from perdure.sessions.threads import NO_ANSWER, ResentHistory, joined

MOST_MESSAGES = 5000
LONGEST_INSTRUCTIONS = 1_000_000

_INSTRUCTING = ("system", "developer")


class ImageUrl(BaseModel):
    url: str


class ContentPart(BaseModel):
    type: str
    text: str = ""
    refusal: str = ""
    image_url: ImageUrl | str = ""


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[ContentPart] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            text = "\n".join(filter(None, (part.text or part.refusal for part in self.content)))
        else:
            text = self.content or ""
        return as_data("result of a tool", text) if self.role in ("tool", "function") else text

    def images(self, *, is_last: bool) -> list[Image | Text]:
        found = []
        for part in self.content if isinstance(self.content, list) else ():
            if part.type not in ("text", "refusal", "image_url"):
                cause = f"Content of the type `{part.type[:40]}` cannot be read."
                raise UsageError(cause, "Send text, or an image as a data URL.")
            if part.type == "image_url" and self.role == "user":
                url = part.image_url
                address = url if isinstance(url, str) else url.url
                found.append(image_from(address) if is_last else _earlier_image(address))
        return found

    def as_message(self, images: list[Image | Text]) -> Message:
        parts = (*([Text(text=self.text)] if self.text.strip() else []), *images)
        return Message(role="assistant" if self.role == "assistant" else "user", parts=parts)


def _earlier_image(url: str) -> Image | Text:
    """A front end sends its whole history with each request, even an image that was refused."""
    try:
        return image_from(url, decode=False)
    except UsageError as error:
        return Text(text=f"\n[An image is left out here. {error.cause}]\n")


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    model: str = ""
    messages: list[ChatMessage] = Field(min_length=1, max_length=MOST_MESSAGES)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    user: object = None

    def asked(self) -> ResentHistory:
        instructions = "\n\n".join(m.text for m in self.messages if m.role in _INSTRUCTING).strip()
        if len(instructions) > LONGEST_INSTRUCTIONS:
            cause = f"System messages may have {LONGEST_INSTRUCTIONS:,} characters."
            raise UsageError(cause, "Shorten them.")
        last = next((m for m in reversed(self.messages) if m.role not in _INSTRUCTING), None)
        read = [
            (m, m.images(is_last=m is last)) for m in self.messages if m.role not in _INSTRUCTING
        ]
        said = [(m, images) for m, images in read if images or m.text.strip()]
        if not said or (read[-1][0].role == "user" and read[-1] != said[-1]):
            raise UsageError("The user's message is empty.", "Write something.")
        messages: list[Message] = []
        for given, images in said:
            message = given.as_message(images)
            if not messages or messages[-1].role != message.role:
                messages.append(message)
            elif given.role == "user":  # The one before it may be a turn that was stopped.
                messages += [NO_ANSWER, message]
            else:
                messages[-1] = joined(messages[-1], message)
        if messages[-1].role == "assistant":  # A front end's "continue" button.
            messages.append(Message.user("Go on from where you stopped."))
        return ResentHistory(messages, instructions, str(self.user or ""))

    @property
    def is_metadata_request(self) -> bool:
        """Open WebUI asks for a title or tags by quoting the chat, which must not be acted on."""
        is_alone = len(self.messages) == 1 and not self.stream
        return is_alone and self.messages[0].text.startswith("### Task:")
