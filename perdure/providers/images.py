"""Fits the images of a request to the provider's limits. The stored history never changes.

An image stays in its history, so one that a provider refuses would fail every later request too.
"""

import asyncio
import hashlib
import json
import re
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from perdure.core.errors import UsageError
from perdure.core.images import resized
from perdure.core.messages import Image, Message
from perdure.providers.base import ErrorClass, ModelReply, ModelRequest, Provider, ProviderError
from perdure.providers.history_checks import images_in, with_images
from perdure.providers.image_limits import (
    COMPACT,
    LARGEST,
    LONGEST_SIDE,
    RequestLimits,
    stated_count,
)
from perdure.providers.memo import Memo

TOO_MANY = "[An image is left out here, because a request cannot hold this many.]"
REFUSED = "[An image is left out here, because the model's provider refused it.]"

_SHARE_OF_REQUEST = 0.9
"""The rest is left for what a wire format adds."""
_RECENT_IMAGES = 24


@dataclass
class _ImageRecord:
    """What has been found out about one image."""

    versions: dict[int, Image | str | None] = field(default_factory=dict)
    """By limit on size: the image to send, or why there is none. None if it fits as it is."""
    accepted_by: set[str] = field(default_factory=set)
    refused_by: set[str] = field(default_factory=set)


_stated_counts: dict[str, int] = {}
"""The most images that each model takes, as its provider's errors have stated."""
_recent: dict[bytes, _ImageRecord] = {}
"""Keyed by digest, because the newest messages are read from the store again, as new objects."""
_recent_lock = threading.Lock()


class ImageLimiter:
    """A provider that sends each image resized, or else a line that says why it is missing."""

    def __init__(self, provider: Provider, model: str, limits: RequestLimits) -> None:
        self._provider, self._model, self._limits = provider, model, limits

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelReply:
        """A request that is refused for its images costs nothing, and goes again with fewer."""
        if not any(_images.each(request.messages)):
            return await self._provider.complete(request, on_text)
        limits = self._limits
        limits = replace(limits, images=_stated_counts.get(self._model, limits.images))
        suspects: list[_ImageRecord] = []
        while True:
            fitted, sent = await asyncio.to_thread(self._fit, request, limits, suspects)
            try:
                reply = await self._provider.complete(fitted, on_text)
            except ProviderError as error:
                count = stated_count(error.message) if error.status else None
                if count is not None and count < sum(map(len, sent)):
                    limits = replace(limits, images=count)
                    _stated_counts[self._model] = count
                elif self._is_about_an_image(error) and (more := self._suspects(sent)):
                    suspects += more
                else:
                    raise
                continue
            for record in suspects:
                record.refused_by.add(self._model)
            for record in (record for of_message in sent for record in of_message):
                record.accepted_by.add(self._model)
            return reply

    def _is_about_an_image(self, error: ProviderError) -> bool:
        """Whether an image caused the error. llama.cpp answers 500 if its model has no vision."""
        error_text = error.message.replace(self._model, "")
        is_final = error.kind is ErrorClass.FATAL or (
            error.status == 500 and "support" in error_text
        )
        is_free = error.status is not None and not error.maybe_billed
        return is_final and is_free and bool(re.search("(?i)image|multi-?modal", error_text))

    def _suspects(self, sent: list[list[_ImageRecord]]) -> list[_ImageRecord]:
        """Images that the model has not taken before. Those of the latest message go last."""
        new = [
            [record for record in each if self._model not in record.accepted_by] for each in sent
        ]
        earlier = [record for each in new[:-1] for record in each]
        return earlier or [record for each in new for record in each]

    def _fit(
        self, request: ModelRequest, limits: RequestLimits, suspects: Collection[_ImageRecord]
    ) -> tuple[ModelRequest, list[list[_ImageRecord]]]:
        """The request to send, and the images that it holds, by message."""
        by_message = _images.each(request.messages)
        images = [image for each in by_message for image in each]
        latest = len(images) - len(next(filter(None, reversed(by_message))))
        # Several are left out at a time, because each change ends the provider's cached prefix.
        step = max(1, min(10, limits.images // 4))

        def first_kept(least: int) -> int:
            return max(least, min(least + -least % step, latest))

        first = first_kept(max(0, len(images) - limits.images))
        bytes_left = int(limits.size * _SHARE_OF_REQUEST) - _size_of_text(request)
        fits_at_largest = (
            sum(min(len(image.data), LARGEST) for image in images[first:]) <= bytes_left
        )
        shown: list[Image | str] = [TOO_MANY] * len(images)
        for index in reversed(range(first, len(images))):
            version = self._version(
                images[index], LARGEST if fits_at_largest else COMPACT, suspects
            )
            bytes_left -= len(version.data) if isinstance(version, Image) else 0
            if bytes_left < 0:
                first = first_kept(index + 1)
                shown[:first] = [TOO_MANY] * first
                break
            shown[index] = version

        messages, sent, versions = [], [], iter(shown)
        for message, own in zip(request.messages, by_message, strict=True):
            chosen = [next(versions) for _ in own]
            messages.append(message if chosen == own else _rewritten(message, chosen))
            kept = (old for old, new in zip(own, chosen, strict=True) if isinstance(new, Image))
            sent.append(_records.each(kept))
        return replace(request, messages=messages), [each for each in sent if each]

    def _version(self, image: Image, size: int, suspects: Collection[_ImageRecord]) -> Image | str:
        [record] = _records.each([image])
        if self._model in record.refused_by or any(record is each for each in suspects):
            return REFUSED
        if size not in record.versions:
            try:
                version = resized(image, LONGEST_SIDE, size)
                record.versions[size] = None if version is image else version
            except UsageError as error:
                record.versions[size] = f"[An image is left out here. {error.cause}]"
        return record.versions[size] or image


def _look_up(image: Image) -> _ImageRecord:
    digest = hashlib.sha256(f"{image.media_type},{image.data}".encode(errors="replace")).digest()
    with _recent_lock:
        record = _recent[digest] = _recent.pop(digest, _ImageRecord())
        if len(_recent) > _RECENT_IMAGES:
            del _recent[next(iter(_recent))]
    return record


def _rewritten(message: Message, versions: Sequence[Image | str]) -> Message:
    """The message with its images replaced. It is cached, so the wire format encodes it once."""
    [latest] = _rewrites.each([message])
    if not latest or latest[0][0] != versions:
        remaining = iter(versions)
        made = versions, with_images(message, lambda _: next(remaining))
        latest[:] = [made]
        return made[1]
    return latest[0][1]


def _size_of_text(request: ModelRequest) -> int:
    tools = [[tool.name, tool.description, tool.parameters] for tool in request.tools]
    return len(json.dumps([request.system, tools])) + sum(_text_sizes.each(request.messages))


def _text_size(message: Message) -> int:
    return len(json.dumps(with_images(message, lambda _: TOO_MANY).model_dump()))


_images = Memo(images_in)
_records = Memo(_look_up)
_text_sizes = Memo(_text_size)
_rewrites: Memo[Message, list[tuple[Sequence[Image | str], Message]]] = Memo(lambda _: [])
