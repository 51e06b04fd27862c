"""Turns a workspace file into one that may leave the machine. Everything here blocks."""

import mimetypes
from pathlib import PurePosixPath

from perdure.channels.chat.outbound import OutboundFile
from perdure.core import file_names, images
from perdure.core.labels import one_line
from perdure.core.masking import replace_spans
from perdure.tools.backends.folders import folder_of
from perdure.tools.base import ToolEnvironment
from perdure.tools.files import text
from perdure.tools.files.edits import explaining
from perdure.tools.sensitive import access

LARGEST_SENT = 50_000_000


def load(tool_env: ToolEnvironment, given: str) -> tuple[OutboundFile, bool]:
    """Returns the file, and whether secrets were masked in it. Raises ToolError."""
    folder = folder_of(tool_env)
    name = folder.locate(given)
    with explaining("send", given), folder.open(name, LARGEST_SENT) as file:
        file.seek(0)
        data = file.read(LARGEST_SENT)
    document = text.decode(data)
    spans = access.spans(tool_env, given, document.raw) if document else []
    if document and spans:
        data = document.encode(replace_spans(document.raw, spans))
    shown = one_line(file_names.shown(PurePosixPath(name).name), 255)
    guess, packing = mimetypes.guess_type(shown)
    fallback = "text/plain" if document else "application/octet-stream"
    media_type = images.media_type(data) or (None if packing else guess) or fallback
    return OutboundFile(shown, media_type, data), bool(spans)
