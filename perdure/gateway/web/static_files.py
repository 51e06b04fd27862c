"""The style sheets, scripts and icons, which anyone may fetch."""

import hashlib
from importlib.resources import files
from pathlib import PurePath

from fastapi import APIRouter, Response

router = APIRouter()

_TYPES = {
    ".css": "text/css",
    ".js": "text/javascript",
    ".png": "image/png",
    ".svg": "image/svg+xml",
    ".webmanifest": "application/manifest+json",
}
_CONTENT = {
    file.name: file.read_bytes()
    for file in sorted((files(__package__) / "static").iterdir(), key=str)
    if PurePath(file.name).suffix in _TYPES
}

VERSION = hashlib.sha256(b"".join(_CONTENT.values())).hexdigest()[:12]
"""Part of their addresses, so that an upgrade is never shown with the old style."""


@router.get("/static/{name}")
async def static_file(name: str) -> Response:
    if name not in _CONTENT:
        return Response(status_code=404)
    headers = {"Cache-Control": "max-age=31536000", "X-Content-Type-Options": "nosniff"}
    return Response(_CONTENT[name], media_type=_TYPES[PurePath(name).suffix], headers=headers)
