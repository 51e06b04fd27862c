"""Checks and resizes images. Decoding blocks, so an event loop calls these in a thread."""

import base64
import io
import math
import re
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from perdure.core.errors import UsageError
from perdure.core.messages import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Bitmap

LARGEST_IMAGE = 10 * 1024 * 1024
MOST_PIXELS = 80_000_000
"""The limit on an image's pixels, since a file of a few kilobytes can decode to gigabytes."""

_PNG, _JPEG, _GIF, _WEBP = "image/png", "image/jpeg", "image/gif", "image/webp"
_SIGNATURES = {
    _PNG: rb"\x89PNG\r\n\x1a\n",
    _JPEG: rb"\xff\xd8\xff",
    _GIF: rb"GIF8[79]a",
    _WEBP: rb"RIFF....WEBP",
}
_END_OF_PNG = b"IEND\xaeB`\x82"
_ORIENTATION_TAG = 0x0112
_JPEG_QUALITY = 85

_decoders = threading.BoundedSemaphore(2)
"""Limits concurrent decoding, since each image may take hundreds of megabytes."""


def media_type(data: bytes) -> str | None:
    return next((kind for kind, mark in _SIGNATURES.items() if re.match(mark, data, re.S)), None)


def image_of(data: bytes, name: str, *, decode: bool = True) -> Image:
    """The image unchanged, with the type that its bytes show. Raises UsageError."""
    kind = _known_type(data, name)
    if len(data) > LARGEST_IMAGE:
        raise UsageError(f"{name} is over the limit of 10 MB for an image.", "Scale it down.")
    if decode:
        with _opened(_without_damaged_metadata(data), name) as bitmap:
            bitmap.draft(None, (1, 1))
            bitmap.load()
    return Image(media_type=kind, data=base64.b64encode(data).decode())


def resized(image: Image, longest_side: int, most_characters: int) -> Image:
    """An upright PNG or JPEG within both limits: `image` itself, if it is one. Raises UsageError.

    Those are the two types that every provider takes. Of an animation, the first frame is kept.
    """
    try:
        data = _without_damaged_metadata(base64.b64decode(image.data))
    except ValueError:
        raise UsageError("It is not valid base64.") from None
    kind = _known_type(data, "It")
    with _opened(data, "It") as bitmap:
        is_small = max(bitmap.size) <= longest_side and len(image.data) <= most_characters
        bitmap.draft(None, _scaled(bitmap.size, longest_side / max(bitmap.size)))
        bitmap.load()
        orientation = _orientation(bitmap)
        is_plain = data.endswith(_END_OF_PNG) if kind == _PNG else kind == _JPEG
        if not (is_small and is_plain and orientation == 1 and bitmap.mode != "CMYK"):
            upright = _upright(_within(_in_rgb(bitmap), longest_side), orientation)
            kind, data = _encoded(upright, most_characters // 4 * 3, lossless=kind != _JPEG)
    result = Image(media_type=kind, data=base64.b64encode(data).decode())
    return image if result == image else result


def _known_type(data: bytes, name: str) -> str:
    if kind := media_type(data):
        return kind
    raise UsageError(f"{name} is not a PNG, JPEG, GIF or WebP image.", "Save it as one.")


def _without_damaged_metadata(data: bytes) -> bytes:
    """Drops a PNG's optional chunks with bad checksums, as browsers do.

    Pillow would refuse them.
    """
    if media_type(data) != _PNG:
        return data
    kept, start = bytearray(data[:8]), 8
    while start < len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])
        chunk, start = data[start:end], end
        if not chunk[4:5].islower() or zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:]):
            kept += chunk
    return bytes(kept)


@contextmanager
def _opened(data: bytes, name: str) -> Iterator["Bitmap"]:
    """Opens an image without `Image.open`, whose pixel limit is a setting of the whole process."""
    from PIL import GifImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

    readers: dict[str, Callable[[io.BytesIO], Bitmap]] = {
        _PNG: PngImagePlugin.PngImageFile,
        _JPEG: JpegImagePlugin.JpegImageFile,
        _GIF: GifImagePlugin.GifImageFile,
        _WEBP: WebPImagePlugin.WebPImageFile,
    }
    try:
        with _decoders, readers[_known_type(data, name)](io.BytesIO(data)) as bitmap:
            if bitmap.width * bitmap.height > MOST_PIXELS:
                size = f"{bitmap.width:,} by {bitmap.height:,} pixels"
                limit = f"the limit of {MOST_PIXELS // 10**6} megapixels"
                raise UsageError(f"{name} has {size}, which is over {limit}.", "Scale it down.")
            yield bitmap
    except UsageError:
        raise
    except Exception as error:  # A damaged file makes Pillow raise errors of many types.
        raise UsageError(f"{name} is damaged or incomplete.", "Save it again.") from error


def _orientation(bitmap: "Bitmap") -> int:
    with suppress(Exception):  # Damaged metadata leaves the picture usable.
        if (stated := bitmap.getexif().get(_ORIENTATION_TAG, 1)) in range(1, 9):
            return int(stated)
    return 1


def _upright(bitmap: "Bitmap", orientation: int) -> "Bitmap":
    """Rotates the pixels to match the EXIF orientation, since models ignore metadata."""
    from PIL import ImageOps

    bitmap.info = {}
    bitmap.getexif()[_ORIENTATION_TAG] = orientation
    return ImageOps.exif_transpose(bitmap)


def _in_rgb(bitmap: "Bitmap") -> "Bitmap":
    """Converts to RGB, with an alpha channel only if some pixel is transparent."""
    if bitmap.mode.startswith("I"):  # Converting 16 bits of grey would clip them to white.
        bitmap = bitmap.point(lambda value: value / 256)
    if bitmap.has_transparency_data:
        bitmap = bitmap.convert("RGBA")
        if any(bitmap.getchannel("A").histogram()[:255]):
            return bitmap
    return bitmap.convert("RGB")


def _within(bitmap: "Bitmap", longest_side: float) -> "Bitmap":
    from PIL.Image import Resampling

    size = _scaled(bitmap.size, longest_side / max(bitmap.size))
    return bitmap.resize(size, Resampling.LANCZOS, reducing_gap=2)


def _scaled(size: tuple[int, int], factor: float) -> tuple[int, int]:
    width, height = (max(1, round(side * min(factor, 1))) for side in size)
    return width, height


def _encoded(bitmap: "Bitmap", most_bytes: int, *, lossless: bool) -> tuple[str, bytes]:
    """Encodes within `most_bytes`: first by going lossy, then by shrinking.

    Transparency is kept.
    """
    is_transparent = bitmap.mode == "RGBA"
    shown = bitmap
    while True:
        file = io.BytesIO()
        if lossless or is_transparent:
            shown.save(file, "PNG", compress_level=3)
        else:
            shown.save(file, "JPEG", quality=_JPEG_QUALITY)
        if file.tell() <= most_bytes:
            return _PNG if lossless or is_transparent else _JPEG, file.getvalue()
        if is_transparent or not lossless:
            shown = _within(bitmap, max(shown.size) * 0.9 * math.sqrt(most_bytes / file.tell()))
        lossless = False
