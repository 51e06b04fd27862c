"""What a server returned, as text and images for the model, and a receipt for the ledger."""

import base64
import json
from collections.abc import Iterator
from typing import Any

from perdure.core.errors import UsageError
from perdure.core.images import image_of
from perdure.core.messages import Image, JsonObject
from perdure.tools.actions.declared import fits_receipt
from perdure.tools.base import InvocationResult

_LONGEST_TEXT = 5_000_000
_MOST_IMAGES = 8


def result_of(answer: JsonObject) -> InvocationResult:
    parts = list(_parts(answer.get("content", ())))
    images = [part for part in parts if isinstance(part, Image)]
    texts = [part for part in parts if isinstance(part, str)]
    receipt = answer.get("structuredContent")
    if receipt is None:
        receipt = _json_in("\n".join(texts))
    elif not (images or _repeats(texts, receipt)):
        texts.append(json.dumps(receipt, ensure_ascii=False))
    if images[_MOST_IMAGES:]:
        texts.append(f"[Only the first {_MOST_IMAGES} of {len(images)} images are shown.]")
    text = "\n".join(texts) or ("See the image." if images else "It returned nothing.")
    if len(text) > _LONGEST_TEXT:
        text = f"{text[:_LONGEST_TEXT]}\n[The rest is over the limit of 5 MB, and is missing.]"
    return InvocationResult(
        text,
        receipt if fits_receipt(receipt) else None,
        is_error=bool(answer.get("isError")),
        images=tuple(images[:_MOST_IMAGES]),
    )


def _parts(content: list[JsonObject]) -> Iterator[str | Image]:
    for block in content:
        match block:
            case {"text": str(text)}:
                yield text
            case {"type": "image", "data": str(data)}:
                yield _image(data)
            case {"resource": {"uri": uri, "text": str(text)}}:
                yield f"[{uri}]\n{text}"
            case {"resource": {"blob": str(data), "mimeType": str(kind)}} if "image/" in kind:
                yield _image(data)
            case {"resource": {"uri": uri}}:
                yield f"[{uri} is not text, and is left out.]"
            case {"uri": uri}:
                yield f"[Link: {uri}] {block.get('description') or block.get('name', '')}".strip()
            case _:
                yield f"[Content of type {block.get('type')} is left out.]"


def _image(data: str) -> Image | str:
    """Goes by the bytes, since a provider refuses an image whose stated type is wrong."""
    try:
        return image_of(base64.b64decode(data), "It")
    except UsageError as error:
        return f"[An image is left out. {error.cause}]"
    except ValueError:
        return "[An image is left out. It is not valid base64.]"


def _repeats(texts: list[str], structured: Any) -> bool:
    """Most servers send the same thing both ways, some of them wrapped in an object."""
    shown = [*texts, *map(_json_in, texts)]
    wrapped = list(structured.values()) if isinstance(structured, dict) else []
    return structured in shown or (len(wrapped) == 1 and wrapped[0] in (*shown, texts))


def _json_in(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
