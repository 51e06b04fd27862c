"""The `read_file`, `write_file` and `patch` tools."""

import asyncio
import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from pydantic import Field

from perdure.core import charsets, disk, file_names, images
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.key_shapes import KeyMatch
from perdure.core.masking import MASK, replace_spans, storable
from perdure.core.messages import JsonObject
from perdure.tools.backends.folders import folder_of
from perdure.tools.base import (
    LARGEST_VALUE,
    TOO_LARGE_FOR_A_VALUE,
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    ToolEnvironment,
    ToolError,
    ToolRefused,
    ToolTraits,
)
from perdure.tools.files import documents, outside, parsers, text, text_stream
from perdure.tools.files.edits import (
    FileEdit,
    PathArguments,
    ask_for_encoding,
    explaining,
    path_facets,
)
from perdure.tools.sensitive import access
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.typed import TypedTool

LARGEST_READ = 100_000_000
PAGE = 29_000
"""Characters in a page. With its note, it stays under the size at which results are paged again."""
_MOST_NAMES = 20
_READABLE = "Besides text, only PDF, office documents, PNG, JPEG, GIF and WebP can be read."


def _without_numbers(schema: JsonObject) -> None:
    """Removes the default and the minimum.

    A small model would copy them into its call, and then read a single line.
    """
    del schema["default"], schema["minimum"]


class ReadArguments(PathArguments):
    offset: int = Field(default=1, ge=0, json_schema_extra=_without_numbers)
    """The first line to read, if not line 1."""
    limit: int = Field(default=2000, ge=1, json_schema_extra=_without_numbers)
    """The most lines to read, if not 2000."""
    column: int = Field(default=1, ge=0, json_schema_extra=_without_numbers)
    """Only to read on within a very long line."""


class ReadFile(TypedTool[ReadArguments]):
    toolsets = ("files",)
    traits = ToolTraits(EffectClass.READ)

    def __init__(self) -> None:
        description = (
            "Read a text file, PDF, office document or image, or list a folder. "
            "Give only `path` to get all of it."
        )
        super().__init__("read_file", description, ReadArguments)

    def timeout(self, call: Invocation) -> float:
        return 30 + documents.SECONDS

    def facets(self, call: Invocation) -> list[Facet]:
        [facet], given = path_facets(call), call.arguments["path"]
        with suppress(ToolError):  # The call itself will say what is wrong with the path.
            if path := outside.locate(call.tool_env, given):
                why = outside.reason(call.tool_env, given, path)
                named = {**facet.arguments, "path": file_names.shown(str(path))}
                return [Facet(named, warnings=(why,) if why else ())]
        return [facet]

    async def run(self, call: Invocation) -> InvocationResult:
        args = self.args(call)
        found = await asyncio.to_thread(_read, call, args)
        if isinstance(found, InvocationResult):
            return found
        whole = await documents.text_of(call, found.kind, found.data)
        page = await asyncio.to_thread(_document_page, call, whole, args)
        return InvocationResult(page or f"[The {found.kind} has no text.]", seen=found.seen)


@dataclass(frozen=True)
class _Document:
    kind: str
    data: bytes
    seen: dict[str, str | None]


def _read(call: Invocation, args: ReadArguments) -> InvocationResult | _Document:
    tool_env, folder = call.tool_env, folder_of(call.tool_env)
    if far := outside.locate(tool_env, args.path):
        return _read_outside(call, args, far)
    name = folder.locate(args.path)
    for path in dict.fromkeys([name, args.path]):
        access.require_approved(call, path)
    with explaining("read", args.path):
        try:
            file = folder.open(name, LARGEST_READ)
        except IsADirectoryError:
            return _listed(call, folder.listing(name), args)
        except FileNotFoundError:
            return InvocationResult(
                str(_no_such_file(tool_env, args.path)), is_error=True, seen={name: None}
            )
        with file:
            return _content(call, args, file, name)


def _read_outside(
    call: Invocation, args: ReadArguments, path: Path
) -> InvocationResult | _Document:
    if not call.needs_approval and (why := outside.reason(call.tool_env, args.path, path)):
        raise ToolRefused(f"This needs approval, because {why}. Make the same call again to ask.")
    with explaining("read", args.path):
        if path.is_dir():
            return _listed(call, disk.listing(Path("/"), path), args)
        with disk.open_below(Path("/"), path, LARGEST_READ) as file:
            return _content(call, args, file, None)


def _listed(call: Invocation, names: str, args: ReadArguments) -> InvocationResult:
    return InvocationResult(_text(call, [file_names.shown(names)], args, "[The folder is empty.]"))


def _content(
    call: Invocation, args: ReadArguments, file: IO[bytes], name: str | None
) -> InvocationResult | _Document:
    """`name` is the file's place in the workspace, or None if it lies outside."""
    tool_env, digest = call.tool_env, hashlib.sha256()
    for chunk in charsets.chunks(file):
        digest.update(chunk)
    size = file.tell()
    file.seek(0)
    start = file.read(1024)
    file.seek(0)
    seen: dict[str, str | None] = {name: digest.hexdigest()} if name else {}
    if kind := documents.kind_of(args.path, start):
        if size > documents.LARGEST:
            limit = f"the limit of {documents.LARGEST // 10**6} MB for a document"
            raise ToolError(f"{args.path} has {size:,} bytes, which is over {limit}.")
        return _Document(kind, file.read(size), seen)
    if images.media_type(start):
        try:
            image = images.image_of(file.read(images.LARGEST_IMAGE + 1), args.path)
        except UsageError as error:
            return InvocationResult(str(error), is_error=True, seen=seen)
        return InvocationResult(f"[The image {args.path}]", images=(image,), seen=seen)
    try:
        encoding = charsets.identify(file, args.encoding, tool_env.settings.config().encoding)
    except charsets.UnknownEncoding as why:
        raise ask_for_encoding(args.path, why) from None
    except charsets.NotText:
        message = f"{args.path} is a binary file of {size:,} bytes, not text. {_READABLE}"
        return InvocationResult(message, is_error=True, seen=seen)
    # Masking comes before paging, because a secret that was cut in half would not be recognised.
    masker, given = run_masker(tool_env), args.path if name else None
    pieces = text_stream.masked(tool_env, masker, file, encoding, given)
    return InvocationResult(_text(call, pieces, args, "[The file is empty.]"), seen=seen)


def _document_page(call: Invocation, whole: str, args: ReadArguments) -> str:
    masked = storable(run_masker(call.tool_env).text(whole))
    if len(whole) > parsers.LONGEST:
        if call.as_value:
            raise ToolError(f"The text is over the limit of {parsers.LONGEST:,} characters.")
        masked += f"\n[The text is cut at {parsers.LONGEST:,} characters.]"
    return _text(call, [masked], args, "")


def _text(call: Invocation, pieces: Iterable[str], args: ReadArguments, if_empty: str) -> str:
    if not call.as_value:
        return _page(pieces, args) or if_empty
    whole = "".join(pieces)
    start = _after_lines(whole, 0, max(args.offset, 1) - 1)
    is_limited = args.limit != ReadArguments.model_fields["limit"].default
    value = whole[start : _after_lines(whole, start, args.limit) if is_limited else None]
    if len(value) > LARGEST_VALUE:
        raise ToolError(TOO_LARGE_FOR_A_VALUE)
    return value


def _page(pieces: Iterable[str], args: ReadArguments) -> str:
    first, column = max(args.offset, 1), max(args.column, 1)
    onward, ended, last_character, to_skip = "", 0, "", column - 1
    for piece in filter(None, pieces):
        lines_to_skip = first - 1 - ended
        ended, last_character = ended + piece.count("\n"), piece[-1]
        if ended < first - 1 or len(onward) > PAGE:
            continue
        start = _after_lines(piece, 0, lines_to_skip)
        if "\n" in (skipped := piece[start : start + to_skip]):
            break
        start, to_skip = start + len(skipped), to_skip - len(skipped)
        onward += piece[start : start + PAGE + 1]
    if not last_character:
        return ""
    if first > (total := ended + (last_character != "\n")):
        raise ToolError(f"{args.path} ends at line {total}.")
    if not onward:
        raise ToolError(f"Line {first} of {args.path} ends before column {args.column}.")
    page = onward[: min(PAGE, _after_lines(onward, 0, args.limit))]
    if page == onward:
        return page
    if "\n" not in page:
        column += len(page)
        return f"{page}\n[Line {first} goes on. Read on with offset={first}, column={column}.]"
    page = page[: page.rindex("\n") + 1]
    last = first + page.count("\n") - 1
    return f"{page}[Lines {first}-{last} of {total}. Read on with offset={last + 1}.]"


def _after_lines(content: str, start: int, lines: int) -> int:
    for _ in range(lines):
        if not (start := content.find("\n", start) + 1):
            return len(content)
    return start


def _no_such_file(tool_env: ToolEnvironment, given: str) -> ToolError:
    folder, hint = folder_of(tool_env), None
    path = PurePosixPath(folder.locate(given))
    with suppress(OSError):
        others = file_names.shown(folder.listing(str(path.parent))).splitlines()
        hint = did_you_mean(path.name, (other.rstrip("/") for other in others))
        if others and not hint:
            more = ", …" if len(others) > _MOST_NAMES else ""
            hint = f"Its folder holds: {', '.join(others[:_MOST_NAMES])}{more}. Try one of them."
    return ToolError(f"There is no file {given}. {hint or ''}".strip())


class WriteArguments(PathArguments):
    content: str
    """The complete text of the file."""


class WriteFile(FileEdit[WriteArguments]):
    toolsets = ("files",)
    replaces_all = True

    def __init__(self) -> None:
        description = "Create or replace a text file. Missing folders are created."
        super().__init__("write_file", description, WriteArguments)

    def rewrite(self, tool_env: ToolEnvironment, args: WriteArguments, old: bytes | None) -> bytes:
        content, encoding = args.content, charsets.Encoding.for_new_file(args.encoding or "utf-8")
        if document := args.document(tool_env, old) if old else None:
            _keep_secrets(tool_env, args.path, document.text, content)
            if document.doubt and not content.isascii() and args.encoding != "utf-8":
                raise ask_for_encoding(args.path, document.doubt)
            content = content if "\r" in content else content.replace("\n", document.newline)
            encoding = document.encoding
        try:
            return encoding.encode(content.removeprefix("\ufeff") if encoding.mark else content)
        except UnicodeEncodeError as error:
            if args.encoding not in (None, "utf-8"):
                raise _cannot_hold(args.path, encoding, error) from None
        return content.encode(errors="replace")

    def encoding_note(self, args: WriteArguments, old: text.TextFile) -> str:
        try:
            old.encode(args.content)
        except UnicodeEncodeError as error:
            if not old.doubt and old.encoding.name != "utf-8":
                return (
                    f"It is now UTF-8. It was {old.encoding.name}, which has no "
                    f"{error.object[error.start]!r}. A program that expects the old encoding will "
                    "misread it, so say this in your answer."
                )
        return ""


class PatchArguments(PathArguments):
    old_string: str = Field(min_length=1)
    """The exact text to replace. It must occur once."""
    new_string: str
    replace_all: bool = False


class Patch(FileEdit[PatchArguments]):
    toolsets = ("files",)

    def __init__(self) -> None:
        super().__init__("patch", "Replace one piece of text in a file.", PatchArguments)

    def rewrite(self, tool_env: ToolEnvironment, args: PatchArguments, old: bytes | None) -> bytes:
        if old is None:
            raise _no_such_file(tool_env, args.path)
        try:
            return self._patched(tool_env, args, old)
        except ToolError:
            # Nobody is asked to approve a failing patch, so its error must reveal nothing of the
            # file.
            if not access.is_guarded(tool_env, args.path):
                raise
        raise ToolError(
            f"The patch does not apply to {args.path}. Read the file, and give text that occurs "
            "once in it and has no [secret:…] mask."
        )

    def _patched(self, tool_env: ToolEnvironment, args: PatchArguments, old: bytes) -> bytes:
        document = args.document(tool_env, old)
        if document is None:
            raise ToolError(f"{args.path} is a binary file, so it cannot be patched.")
        if document.doubt and not (args.old_string + args.new_string).isascii():
            raise ask_for_encoding(args.path, document.doubt)
        replacement = document.newline.join(re.split(r"\r?\n", args.new_string))
        hidden = access.spans(tool_env, args.path, document.raw)
        for pattern in _patterns(args.old_string, document):
            if len(kept := _split_outside(pattern, document.raw, hidden)) > 1:
                break
        if len(kept) == 1:
            hint = _hint(replace_spans(document.raw, hidden), args)
            raise ToolError(f"`old_string` is not in {args.path}. {hint}")
        if len(kept) > 2 and not args.replace_all:
            raise ToolError(
                f"`old_string` occurs {len(kept) - 1} times in {args.path}. "
                "Include more of the text around it, or set `replace_all`."
            )
        if len(replacement) * (len(kept) - 1) > LARGEST_READ:
            raise ToolError(f"{args.path} would become too large.")
        try:
            return document.encode_over(old, replacement.join(kept))
        except UnicodeEncodeError as error:
            raise _cannot_hold(args.path, document.encoding, error) from None


def _cannot_hold(path: str, encoding: charsets.Encoding, error: UnicodeEncodeError) -> ToolError:
    character = error.object[error.start]
    return ToolError(
        f"{path} is saved as {encoding.name}, which has no {character!r}. Use another character."
    )


def _patterns(wanted: str, document: text.TextFile) -> Iterator[str]:
    """Yields a pattern for the exact text, and then one for text that looks the same."""

    def alike(line: str) -> str:
        forms = ({c, unicodedata.normalize("NFD", c)} for c in file_names.comparable(line))
        pattern = "".join(f"(?:{'|'.join(map(re.escape, sorted(each)))})" for each in forms)
        return pattern.replace("(?:\\ )", "[ \xa0\u202f]")

    # The model saw every line end as \n. Those that it does not touch stay as they are.
    line_end = "\r" if document.newline == "\r" else r"\r?\n"
    # In Shift-JIS, GBK and Big5, the second byte of a character may look like ASCII.
    start = "(?<![\udc80-\udcff])" if document.doubt and wanted[0] >= "0" else ""
    lines = re.split(r"\r?\n", wanted)
    yield start + line_end.join(map(re.escape, lines))
    if not (document.doubt or (wanted.isascii() and document.raw.isascii())):
        yield line_end.join(map(alike, lines))


def _split_outside(pattern: str, content: str, hidden: list[KeyMatch]) -> list[str]:
    """Splits like `re.split`, but skips secrets, which a patch could reveal or break."""
    pieces, start, position, search = [], 0, 0, re.compile(pattern).finditer
    for first, last, _ in [*sorted(hidden), (len(content), len(content), "")]:
        for found in search(content, position, first):
            pieces.append(content[start : found.start()])
            start = found.end()
        position = max(position, last)
    return [*pieces, content[start:]]


def _hint(content: str, args: PatchArguments) -> str:
    if mask := MASK.search(args.old_string):
        return f"{mask[0]} stands for a hidden value: patch the text before or after it."
    if " ".join(args.old_string.split()) in " ".join(content.split()):
        return "It is there with other spacing or indentation: copy it exactly."
    return "Read the file again and copy the text exactly."


def _keep_secrets(tool_env: ToolEnvironment, path: str, old: str, new: str) -> None:
    if masks := {found[0] for found in MASK.finditer(new)}:
        seen = access.masked(tool_env, path, old)
        for mask in sorted(masks):
            if seen.count(mask) > old.count(mask):
                raise ToolError(
                    f"{mask} stands for a real value in this file, which writing the mask would "
                    "destroy. Use `patch` on the text around it."
                )
