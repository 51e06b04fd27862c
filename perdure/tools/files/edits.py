"""The base of the tools that rewrite one file, with their prepare, run, check and undo."""

import asyncio
import difflib
import stat
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from perdure.core import charsets, file_names
from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.tools.backends import named, remote
from perdure.tools.backends.folders import (
    LARGEST_EDIT,
    FileStatus,
    WorkspaceFolder,
    content,
    digest,
    folder_of,
    remote_folder,
)
from perdure.tools.base import (
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    OutcomeUnknown,
    ToolEnvironment,
    ToolError,
    ToolTraits,
    UndoKind,
)
from perdure.tools.files import protection, syntax, text, workspace_paths
from perdure.tools.sensitive import access
from perdure.tools.typed import Arguments, TypedTool
from perdure.tools.workspace.changes import model_files, storage, undo
from perdure.tools.workspace.changes.record import ChangeRecord, FileChange, FileVersion

_LONGEST_DIFF = 2000
"""The most changed lines that are compared one by one. Beyond that, difflib can take minutes."""


def _known(label: str | None) -> str | None:
    try:
        return charsets.named(label) if label else None
    except UsageError as error:
        raise ValueError(f"{error.cause} {error.fix}") from None


EncodingName = Annotated[str | None, AfterValidator(_known)]


def ask_for_encoding(path: str, why: charsets.UnknownEncoding) -> ToolError:
    return ToolError(f"{path} {why}. Call again with `encoding`, such as {why.examples}.")


class PathArguments(Arguments):
    path: str = Field(min_length=1)
    """Relative to the workspace."""
    encoding: EncodingName = None
    """Only for a file that is not UTF-8."""

    def document(self, tool_env: ToolEnvironment, data: bytes) -> text.TextFile | None:
        return text.decode(data, self.encoding, tool_env.settings.config().encoding)


Args = TypeVar("Args", bound=PathArguments)


def path_facets(call: Invocation, *, to_write: bool = False) -> list[Facet]:
    arguments = {name: str(value) for name, value in call.arguments.items()}
    try:
        name = folder_of(call.tool_env).locate(arguments["path"])
        why = access.reason(call.tool_env, arguments["path"], to_write=to_write)
    except ToolError:
        return [Facet(arguments)]  # The call itself will say what is wrong with the path.
    return [Facet({**arguments, "path": file_names.shown(name)}, warnings=(why,) if why else ())]


@contextmanager
def explaining(verb: str, name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {verb} {name}: {error.strerror or error}.") from None


@dataclass(frozen=True)
class _Edit:
    folder: WorkspaceFolder
    name: str
    old: bytes | None
    new: bytes
    new_folders: int
    status: FileStatus | None
    encoding: str | None
    """The encoding of both versions, unless it is Unicode.

    The new one may be too short to identify.
    """
    note: str


class FileEdit(TypedTool[Args]):
    traits = ToolTraits(EffectClass.CHECKABLE, UndoKind.EXACT)
    replaces_all = False
    """Whether the model replaces the whole content, so that it must have seen the old content."""

    @abstractmethod
    def rewrite(self, tool_env: ToolEnvironment, args: Args, old: bytes | None) -> bytes:
        """Returns the file's new content.

        `old` is None if there is no such file. Raises ToolError.
        """

    def encoding_note(self, args: Args, old: text.TextFile) -> str:
        """What to tell the model if the file does not keep its encoding."""
        return ""

    def timeout(self, call: Invocation) -> float:
        with suppress(ToolError):
            if (backend := named.backend(call.tool_env)) and backend.folder is not None:
                return 3 * remote.SECONDS
        return 5

    def facets(self, call: Invocation) -> list[Facet]:
        return path_facets(call, to_write=True)

    async def preview(self, call: Invocation) -> str:
        return await asyncio.to_thread(lambda: _diff(call.tool_env, self._plan(call)))

    async def prepare(self, call: Invocation) -> JsonObject:
        return await asyncio.to_thread(self._prepare, call)

    async def run(self, call: Invocation) -> InvocationResult:
        return await asyncio.to_thread(self._run, call)

    async def check(self, call: Invocation) -> InvocationResult | None:
        name = call.prepared["path"]
        try:
            now = digest(await asyncio.to_thread(lambda: content(folder_of(call.tool_env), name)))
        except OSError as error:
            raise OutcomeUnknown(f"Cannot read {name}: {error.strerror}.") from None
        except ToolError as error:
            raise OutcomeUnknown(str(error)) from None
        if now == call.prepared["after"]:
            return _written(call)
        if now == call.prepared["before"]:
            return None
        raise OutcomeUnknown(f"{name} holds neither its old content nor the new.")

    async def changes(self, call: Invocation, receipt: Any) -> dict[str, str | None]:
        return {call.prepared["path"]: await asyncio.to_thread(self._text_left, call)}

    def records(self, call: Invocation, receipt: Any) -> list[ChangeRecord]:
        """Returns the edit's record.

        Times and modes are missing in store format 1 and after a crash.
        """
        prepared, receipt = call.prepared, receipt or {}
        name, old = prepared["path"], prepared["before"]
        before = FileVersion(stat.S_IFREG, 0, prepared.get("modified"), old) if old else None
        mode = receipt.get("mode", stat.S_IFREG)
        after = FileVersion(mode, prepared["size"], receipt.get("modified"), prepared["after"])
        folders = PurePosixPath(name).parents[: prepared["new_folders"]]
        changes = [FileChange(str(folder), None, FileVersion(stat.S_IFDIR)) for folder in folders]
        is_same = old == prepared["after"]
        if before and is_same:
            before = before._replace(mode=mode, size=after.size)
        change = FileChange(
            name,
            before,
            after,
            is_saved=bool(old) and not is_same,
            moved_to=name if is_same else None,
        )
        saved = storage.SavedFile(call.tool_env, old if change.is_saved else None)
        return [ChangeRecord(str(call.effect_id), [*changes, change], saved)]

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        return await asyncio.to_thread(undo.undo, call.tool_env, self.records(call, receipt))

    def _plan(self, call: Invocation) -> _Edit:
        tool_env, args = call.tool_env, self.args(call)
        folder = folder_of(tool_env)
        name = folder.locate(args.path)
        if args.path.endswith("/"):
            raise ToolError(f"{args.path} names a folder. Give a file's path.")
        if file_names.shown(name) != name:
            raise ToolError(f"The name {file_names.shown(name)} is not UTF-8. Rename it first.")
        with explaining("write", name):
            target = folder.target(args.path, name)
        if not target.writable:
            raise ToolError(f"Cannot write {name}: its permissions make it read-only.")
        path, old = Path(name), target.old
        protection.require_no_contract(args.path, path, old)
        new = self.rewrite(tool_env, args, old)
        protection.require_no_contract(args.path, path, new)
        if len(new) > LARGEST_EDIT:
            raise ToolError(f"{name} would be larger than the limit of {LARGEST_EDIT:,} bytes.")
        document = args.document(tool_env, old) if old else None
        is_legacy = document and not document.doubt and "utf" not in document.encoding.name
        encoding = document.encoding.name if document and is_legacy else args.encoding
        note = self.encoding_note(args, document) if document else ""
        return _Edit(folder, name, old, new, target.new_folders, target.status, encoding, note)

    def _prepare(self, call: Invocation) -> JsonObject:
        edit = self._plan(call)
        if self.replaces_all and call.author and edit.status and edit.old != edit.new:
            now = FileVersion(
                stat.S_IFREG, len(edit.old or b""), edit.status.modified, digest(edit.old)
            )
            # Imported late, since `validate` must not load the store.
            from perdure.tools.files import freshness

            freshness.require_seen(call.tool_env, call.author, edit.name, now)
        return {
            "path": edit.name,
            "before": digest(edit.old),
            "modified": edit.status.modified if edit.status else None,
            "after": digest(edit.new),
            "size": len(edit.new),
            "new_folders": edit.new_folders,
            **({"note": edit.note} if edit.note else {}),
        }

    def _run(self, call: Invocation) -> InvocationResult:
        edit, prepared = self._plan(call), call.prepared
        for path in dict.fromkeys([edit.name, self.args(call).path]):
            access.require_approved(call, path, to_write=True)
        changed = ToolError(f"{edit.name} was changed meanwhile. Read it, then try again.")
        if (edit.name, digest(edit.new)) != (prepared["path"], prepared["after"]):
            raise changed
        if edit.old is not None and edit.old != edit.new:
            with explaining("back up", edit.name):
                storage.SavedFile(call.tool_env, digest(edit.old)).write(edit.old)
        with explaining("write", edit.name):
            if call.author and not remote_folder(call.tool_env):
                file = FileVersion(stat.S_IFREG)
                written_here = FileChange(edit.name, None if edit.old is None else file, file)
                model_files.note(
                    call.tool_env.settings, [written_here], workspace_paths.root(call.tool_env)
                )
            if not edit.folder.replace(edit.name, prepared["before"], edit.new):
                raise changed
        shown = text.shown(edit.new, edit.encoding)
        if shown and edit.old and call.needs_approval:
            shown = access.masked(call.tool_env, edit.name, shown)
        written = _written(call, edit.folder.written)
        summary = written.text + syntax.note(edit.name, edit.old, edit.new)
        seen = {edit.name: prepared["after"]} if self.replaces_all else {}
        return replace(written, text=summary, changes={edit.name: shown}, seen=seen)

    def _text_left(self, call: Invocation) -> str | None:
        prepared = call.prepared
        if prepared["size"] > text.LARGEST_SHOWN:
            return None
        with suppress(OSError):
            data = content(folder_of(call.tool_env), prepared["path"])
            if data is not None and digest(data) == prepared["after"]:
                return text.shown(data)
        return None


def _written(call: Invocation, status: FileStatus | None = None) -> InvocationResult:
    name, size = call.prepared["path"], call.prepared["size"]
    stamp = status._asdict() if status else {}
    said = f"Wrote {name} ({size:,} bytes). {call.prepared.get('note', '')}".rstrip()
    return InvocationResult(said, {"path": name, "bytes": size, **stamp})


def _diff(tool_env: ToolEnvironment, edit: _Edit) -> str:
    old, new = (text.decode(side, edit.encoding) for side in (edit.old or b"", edit.new))
    if old is None or new is None:
        # An approval is bound to this text, so it must differ if the content does.
        sides = (edit.old or b"", edit.new)
        summary = (f"{len(side):,} bytes (SHA-256 {str(digest(side))[:16]})" for side in sides)
        return f"{edit.name}: binary content, {' → '.join(summary)}"
    # Masking comes first, since the diff's prefixes would hide a secret of several lines.
    masked = (access.masked(tool_env, edit.name, side.text) for side in (old, new))
    before, after = (side.splitlines(keepends=True) for side in masked)
    names = "/dev/null" if edit.old is None else f"a/{edit.name}", f"b/{edit.name}"
    if len(set(before) ^ set(after)) <= _LONGEST_DIFF:
        lines = list(difflib.unified_diff(before, after, *names))
    else:
        lines = [f"--- {names[0]}\n", f"+++ {names[1]}\n"]
        lines += [f"@@ -{min(1, len(before))},{len(before)} +1,{len(after)} @@\n"]
        lines += [*(f"-{line}" for line in before), *(f"+{line}" for line in after)]
    ended = (
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )
    return "".join(ended) or f"{edit.name}: no lines change"
