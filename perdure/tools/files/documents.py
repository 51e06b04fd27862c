"""Gets the text of a page, a PDF or an office document, from a parser in a process of its own."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from perdure.core import optional_libraries
from perdure.tools.base import Invocation, ToolError
from perdure.tools.files import parsers
from perdure.tools.shell.process import run_program

LARGEST = 50_000_000
SECONDS = 60.0

_ZIP, _COMPOUND = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_KINDS = {
    ".pdf": "PDF",
    **dict.fromkeys((".docx", ".docm", ".dotx", ".doc"), "Word document"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xltx", ".xlsb", ".xls", ".ods"), "spreadsheet"),
    **dict.fromkeys((".pptx", ".pptm", ".ppt"), "presentation"),
    **dict.fromkeys((".odt", ".ott", ".odp", ".odg"), "OpenDocument file"),
}
_LIBRARIES = {
    "Word document": "mammoth",
    "spreadsheet": "python_calamine",
    "presentation": "pptx",
    "OpenDocument file": "odfdo",
}


def is_pdf(start: bytes) -> bool:
    return start[:1024].lstrip().startswith(b"%PDF-")


def kind_by_name(name: str) -> str | None:
    return _KINDS.get(PurePosixPath(name).suffix.lower())


def kind_of(name: str, start: bytes) -> str | None:
    """Returns the kind of document, by a file's name and first bytes, or None for any other file.

    Raises ToolError for a document that cannot be read here.
    """
    if is_pdf(start):
        return "PDF"
    kind = kind_by_name(name)
    if kind not in _LIBRARIES or not start.startswith((_ZIP, _COMPOUND)):
        return None
    if start.startswith(_COMPOUND) and not name.lower().endswith(".xls"):
        raise ToolError(
            f"{name} cannot be read: it has a password, or is in the format of Office 2003. "
            "Ask for it as a PDF, or as a newer Office file with no password."
        )
    if find_spec(_LIBRARIES[kind]) is None:
        fix = optional_libraries.note_missing("documents")
        raise ToolError(f"Reading {name} needs the `documents` extra. Tell the owner: {fix}")
    return kind


async def text_of(call: Invocation, kind: str, data: bytes, url: str = "") -> str:
    """Returns up to one character more than `parsers.LONGEST`. Raises ToolError."""
    finished = await run_program(
        [sys.executable, "-P", parsers.__file__, kind, url],
        cwd=Path("/"),
        env={k: v for k, v in os.environ.items() if k.startswith(("PYTHON", "LD_", "HOME"))},
        timeout=SECONDS,
        interrupt=call.interrupt,
        settings=call.tool_env.settings,
        stdin=data,
        limit=16 * parsers.LONGEST,
        merge_stderr=False,
    )
    if not finished.succeeded:
        raise ToolError(f"The {kind} cannot be read: its parser {finished.ending}.")
    answer = json.loads(finished.output)
    if "error" in answer:
        raise ToolError(f"The {kind} cannot be read: {answer['error'].rstrip('.')}.")
    if kind == "PDF" and not answer["text"]:
        raise ToolError("The PDF has no text. It may be a scan: ask for its pages as images.")
    return str(answer["text"])
