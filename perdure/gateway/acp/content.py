"""Turns the blocks of an editor's prompt into a message."""

import base64
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from acp import schema

from perdure.client.sessions import attachments
from perdure.core.charsets import NotText, UnknownEncoding
from perdure.core.errors import UsageError
from perdure.core.images import image_of, media_type
from perdure.core.messages import Image
from perdure.core.text import decode, fenced

Block = (
    schema.TextContentBlock
    | schema.ImageContentBlock
    | schema.AudioContentBlock
    | schema.ResourceContentBlock
    | schema.EmbeddedResourceContentBlock
)

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def message_of(blocks: Iterable[Block], workspace: Path) -> tuple[str, list[Image]]:
    """A resource is named where it stands in the sentence, and its text follows the message."""
    words, files, images = [], [], []
    for block in blocks:
        if isinstance(block, schema.TextContentBlock):
            words.append(block.text)
        elif isinstance(block, schema.ImageContentBlock):
            images.append(image_of(_bytes(block.data, "The image"), "The image"))
        elif isinstance(block, schema.ResourceContentBlock):
            words.append(_name(block.uri, workspace))
            if (path := _path(block.uri)) and path.suffix.lower() in _IMAGE_SUFFIXES:
                images.append(attachments.read_image(path))
        elif isinstance(block, schema.EmbeddedResourceContentBlock):
            words.append(name := _name(block.resource.uri, workspace))
            if isinstance(embedded := _embedded(block.resource, name), Image):
                images.append(embedded)
            else:
                files.append(f"Attached, {name}:\n{fenced(embedded)}")
        else:
            raise UsageError("Perdure takes no audio.", "Send text, files or images.")
    return "\n\n".join([_joined(words), *files]), images


def _joined(words: list[str]) -> str:
    """Some editors keep the spaces around a mention, and some send none."""
    text = ""
    for word in words:
        text += f" {word}" if text[-1:].strip() and word[:1].strip(" \n\t,.;:?!") else word
    return text


def _embedded(
    resource: schema.TextResourceContents | schema.BlobResourceContents, name: str
) -> str | Image:
    if isinstance(resource, schema.TextResourceContents):
        return resource.text
    data = _bytes(resource.blob, name)
    if media_type(data):
        return image_of(data, name)
    try:
        if not data.startswith(b"%PDF"):
            return decode(data)
    except UnknownEncoding as why:
        raise UsageError(f"{name} {why}.", "Save it as UTF-8.") from None
    except NotText:
        pass
    fix = "Save it in the working folder, and name it in your message."
    raise UsageError(f"{name} is neither text nor an image.", fix)


def _bytes(encoded: str, name: str) -> bytes:
    try:
        return base64.b64decode(encoded)
    except ValueError:
        raise UsageError(f"{name} is not valid base64.", "Attach it again.") from None


def _path(uri: str) -> Path | None:
    with suppress(ValueError):
        parts = urlsplit(uri)
        if parts.scheme == "file" and parts.netloc in ("", "localhost"):
            return Path(unquote(parts.path))
    return None


def _name(uri: str, workspace: Path) -> str:
    """As the file tools take it. The fragment says which lines were selected."""
    if (path := _path(uri)) is None:
        return uri
    with suppress(OSError, RuntimeError, ValueError):
        path = (path.parent.resolve() / path.name).relative_to(workspace)
    lines = urlsplit(uri).fragment
    return f"{path} ({lines})" if lines else str(path)
