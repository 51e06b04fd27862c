"""Images for tests, and what providers refuse of the images in a request."""

import base64
import io
import json
import random
import re
import struct
import zlib
from dataclasses import dataclass

from PIL import Image as Pillow

from perdure.core.messages import Image
from tests.support.model_replies import error


def file_of(bitmap, kind="PNG", **options):
    bitmap.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def plain(colour="red", size=(8, 8), kind="PNG"):
    return file_of(Pillow.new("RGB", size, colour), kind)


def noise(size, mode="RGB", seed=0):
    """A PNG that cannot be compressed."""
    pixels = random.Random(seed).randbytes(size[0] * size[1] * len(mode))
    return file_of(Pillow.frombytes(mode, size, pixels), compress_level=0)


def bomb():
    """A PNG whose header promises 30,000 by 30,000 pixels."""
    header = b"IHDR" + struct.pack(">II", 30_000, 30_000) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def stored(data, media_type="image/png"):
    """As it may stand in a transcript, unchecked."""
    return Image(media_type=media_type, data=base64.b64encode(data).decode())


def bitmap_of(data):
    (bitmap := Pillow.open(io.BytesIO(base64.b64decode(data)))).load()
    return bitmap


PNG = plain()


@dataclass(frozen=True)
class Limits:
    image_size: int
    request_size: int
    count: int
    too_many: str = "Too many images in the request."
    side: int = 8000
    side_of_many: int = 8000
    """In a request with more than 20 images."""
    formats: tuple = ("PNG", "JPEG", "GIF", "WEBP")


LIMITS = {
    "anthropic": Limits(10 * 2**20, 32_000_000, 100, side_of_many=2000),
    "bedrock": Limits(5 * 2**20, 20_000_000, 100, side_of_many=2000),
    "vertex": Limits(5 * 2**20, 30_000_000, 100, side_of_many=2000),
    "openai": Limits(20_000_000, 50_000_000, 1500),
    "gemini": Limits(20_000_000, 20_000_000, 3600, formats=("PNG", "JPEG", "WEBP")),
    "groq": Limits(
        4_000_000, 4_000_000, 5, "Too many images provided. This model supports up to {} images"
    ),
}


def image_refusal(request, limits=None):
    """The error with which a provider would answer, if any."""
    if not (images := request.images):
        return None
    limits = limits or LIMITS["anthropic" if request.wire == "anthropic" else "openai"]
    if int(request.headers["content-length"]) > limits.request_size:
        return error(413, "Request exceeds the maximum allowed number of bytes.")
    if len(images) > limits.count:
        return error(400, limits.too_many.format(limits.count))
    side = limits.side_of_many if len(images) > 20 else limits.side
    kinds = re.findall(r'"(?:data:|media_type": ")image/(\w+)', json.dumps(request.items))
    for data, kind in zip(images, kinds, strict=True):
        if len(data) > limits.image_size:
            return error(400, f"image exceeds the maximum: {len(data)} > {limits.image_size} bytes")
        try:
            bitmap = bitmap_of(data)
        except (OSError, Pillow.DecompressionBombError):
            return error(400, "Could not process image")
        if bitmap.format != kind.upper() or bitmap.format not in limits.formats:
            return error(400, f"Image does not match the provided media type image/{kind}")
        if max(bitmap.size) > side:
            return error(400, f"At least one of the image dimensions exceed {side} pixels")
    return None
