"""Decides what a command may do with sensitive files.

A command reads a copy in which the secrets are replaced, so a test suite can load `.env`, and no
encoding of its output gives a secret away. To read or change the real file, the call must name it
and be approved. The functions here do blocking I/O.
"""

import hashlib
import os
import posixpath
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from perdure.core import disk
from perdure.core.ids import RunId
from perdure.core.masking import MASK, replace_spans
from perdure.tools.backends.folders import remote_folder
from perdure.tools.backends.named import LOCAL
from perdure.tools.base import Invocation, ToolEnvironment, ToolError, ToolRefused
from perdure.tools.files import text, workspace_paths
from perdure.tools.sandbox import bubblewrap, supervision
from perdure.tools.sensitive import access, inventory, names, values
from perdure.tools.sensitive.inventory import PLACEHOLDER, SensitiveFile
from perdure.tools.sensitive.names import FileAccess, SensitiveKind
from perdure.tools.shell import path_words
from perdure.tools.shell.process import ProcessResult
from perdure.tools.workspace import git
from perdure.tools.workspace.globs import Globs

ARGUMENT = "sensitive_files"

_MOST_WORDS = 500
_MOST_COPIES = 1000
_COPIES_KEPT = 24 * 3600
_WHOLE = f"{PLACEHOLDER}file\n".encode()


def reasons(call: Invocation, script: str) -> list[str]:
    """Returns why the command needs approval.

    Raises ToolError for a file that no command may use.
    """
    tool_env = call.tool_env
    if access.is_exempt(tool_env):
        return []
    found = [why for _, why in _requested(call)]
    if not supervision.is_supervised(tool_env):
        found += _named_and_unguarded(tool_env, script)
    return list(dict.fromkeys(found))


def file_access(call: Invocation, script: str) -> FileAccess:
    """Works out a command's access to sensitive files.

    `script` is empty for a command of the contract. Raises ToolError.
    """
    tool_env = call.tool_env
    if access.is_exempt(tool_env):
        return FileAccess(allowed_globs=("**",))
    if remote_folder(tool_env):
        return FileAccess()
    top, named = workspace_paths.root(tool_env), [*_existing(tool_env, script)]
    found = inventory.take(tool_env, named, deep=True)
    requested = [path for path, _ in _requested(call)] if call.needs_approval else []
    _keep_secrets(tool_env, script, named, is_approved=bool(requested))
    globs = inventory.allowed_globs(tool_env)
    allowed = (_approval_scope(tool_env, top / glob) for glob in globs)
    approved = (*requested, *map(disk.real, requested), *found.allowed, *allowed)
    files = [f for f in found.files.values() if not any(map(f.path.is_relative_to, approved))]
    hiding = _to_mask(tool_env, files) if bubblewrap.is_sandboxed(tool_env) else []
    dots = [path for path in _dot_entries(tool_env) if path not in approved]
    hiding += [
        SensitiveFile(path, path.name, SensitiveKind.KEY, b"") for path in dots if path.is_file()
    ]
    if len(hiding) > _MOST_COPIES:
        raise ToolError(
            f"The workspace has more than {_MOST_COPIES:,} credential files, which is the most "
            "that can be masked. Its owner can allow them under `authority.sensitive_files`."
        )
    try:
        copies = _store(tool_env, hiding)
    except OSError as error:
        raise ToolError(f"Masked copies of credential files cannot be stored: {error}.") from None
    guarded, folders = tuple(file.path for file in files), tuple(filter(Path.is_dir, dots))
    instructions = requested_instructions(call) if call.needs_approval else []
    is_background = "process" in call.prepared
    return FileAccess(
        *(guarded, copies, folders, approved, found.created, tuple(globs)),
        approved_instructions=tuple(
            disk.real((top / n).parent) / Path(n).name for n in instructions
        ),
        is_background=is_background,
        may_move=bool(script) and not is_background and _is_main_agent(tool_env),
    )


def requested_instructions(call: Invocation) -> list[str]:
    """Returns the protected instruction files and git configs that a call asks for."""
    globs, top = Globs(call.tool_env.instruction_globs), workspace_paths.root(call.tool_env)
    given = call.arguments.get(ARGUMENT, ()) if call.tool_env.instruction_globs else ()
    return [
        name
        for name in (posixpath.normpath(each).removeprefix(f"{top}/") for each in given)
        if globs.match(name)
        or names.is_instruction_file(name)
        or names.leads_to_instructions(name)
        or is_git_config(name)
    ]


def is_git_config(name: str) -> bool:
    return ".git/" in name and posixpath.basename(name) in git.CONFIGS


def _is_main_agent(tool_env: ToolEnvironment) -> bool:
    """Whether this is the main agent, whose calls run one at a time, unlike those of sub-agents."""
    from perdure.store import transcript  # `validate` must not load the store.

    return tool_env.transcript_id in (
        None,
        transcript.id_for(tool_env.session_id or RunId(tool_env.run_id)),
    )


def note(tool_env: ToolEnvironment, script: str, finished: ProcessResult) -> str:
    """Tells the model of masked files that seem to matter to the command, and how to ask."""
    top, home = workspace_paths.root(tool_env), inventory.user_home(tool_env)
    output, has_failed = finished.output, not finished.succeeded
    copies, is_supervised = tool_env.file_access.masked_copies, supervision.is_supervised(tool_env)
    mentioned = (
        {word.rpartition("/")[2] for word in path_words.plain(f"{script}\n{output}")}
        if copies
        else ()
    )
    is_cause = PLACEHOLDER in output or (has_failed and bool(tool_env.network))
    touched = [os.path.relpath(p, top) for p in sorted(copies) if is_cause or p.name in mentioned]
    notes = []
    if touched:
        notes.append(
            f"The command saw a read-only copy of {', '.join(touched[:5])} with the secrets masked."
        )
    if has_failed and top == home and bubblewrap.uses_bubblewrap(tool_env):
        entries = {
            _approval_scope(tool_env, top / word.removeprefix("~/"))
            for word in path_words.plain(script)
        }
        hidden = sorted(
            p.name for p in entries - {*tool_env.file_access.approved} if _is_dot(p, top)
        )
        notes += [f"The command saw {', '.join(hidden[:5])} as empty."] if hidden else []
    if notes:
        notes.append(f"To ask a person for the real file, call `terminal` with it in `{ARGUMENT}`.")
    # Without a supervisor, nothing stops git from storing a masked copy.
    for path, copy in copies.items() if "git" in script and not is_supervised else ():
        if git.has_staged(tool_env.settings.environ, path, disk.peek(copy, 2 * values.LARGEST)):
            name = os.path.relpath(path, top)
            notes.append(
                f"Git was given the masked copy of {name}: unstage it, or amend the commit."
            )
    return " ".join(notes)


def _requested(call: Invocation) -> Iterator[tuple[Path, str]]:
    tool_env, top = call.tool_env, workspace_paths.root(call.tool_env)
    for given in call.arguments.get(ARGUMENT, ()):
        if top == inventory.user_home(tool_env):
            given = given.removeprefix("~/")
        if is_git_config(given):
            continue  # The config of a linked worktree lies outside the workspace.
        if why := access.reason(tool_env, given, to_write=True):
            # Approval is for the file that was shown, so the path must not depend on a link.
            if why.startswith(f"{given} leads to") and not access.describe(tool_env, given):
                raise ToolError(f"{why}. Give that path in `{ARGUMENT}`.")
            path = _approval_scope(tool_env, top / given)
            is_wider = path != Path(posixpath.normpath(top / given))
            yield (
                path,
                f"the command could use all of {path.name}, where {why}" if is_wider else why,
            )


def _approval_scope(tool_env: ToolEnvironment, path: Path) -> Path:
    """Returns what an approval of this path covers.

    The sandbox hides or shows a dot folder of the home as a whole.
    """
    name, top = posixpath.normpath(path), str(workspace_paths.root(tool_env))
    return Path(names.home_entry(name, top, str(inventory.user_home(tool_env))) or name)


def _dot_entries(tool_env: ToolEnvironment) -> list[Path]:
    """Returns the home's dot files and folders that a container must hide.

    Bubblewrap hides them by itself.
    """
    top, is_container = workspace_paths.root(tool_env), tool_env.sandbox not in LOCAL
    if not (
        is_container and top == inventory.user_home(tool_env) and bubblewrap.is_sandboxed(tool_env)
    ):
        return []
    entries = (path for path in top.glob(".*") if _is_dot(path, top) and not path.is_symlink())
    return [path for path in entries if path != tool_env.settings.home]


def _is_dot(path: Path, home: Path) -> bool:
    is_hidden = path.parent == home and path.name.startswith(".") and path.name != ".git"
    return is_hidden and os.path.lexists(path)


def _named_and_unguarded(tool_env: ToolEnvironment, script: str) -> Iterator[str]:
    """Yields a reason for each sensitive file that a script names.

    With no supervisor, its text is all that there is to go by.
    """
    is_confined = bubblewrap.is_sandboxed(tool_env)
    for word in path_words.plain(script):
        path = f"/{word}"
        kind = names.kind_of(path, "")
        if kind is None or (is_confined and not names.takes_effect_when_new(path, kind)):
            continue
        try:
            yield from filter(None, [access.reason(tool_env, word, to_write=True)])
        except ToolError:  # The file lies outside the workspace.
            if not is_confined and kind is not SensitiveKind.CONFIG:
                yield f"it names {word}, a credential or start-up file"


def _existing(tool_env: ToolEnvironment, script: str) -> Iterator[Path]:
    top = workspace_paths.root(tool_env)
    for word in islice(path_words.plain(script), _MOST_WORDS):
        with suppress(ToolError):
            if os.path.isfile(top / word) and workspace_paths.resolve(tool_env, word):  # noqa: PTH113
                yield Path(posixpath.normpath(top / word))


def _keep_secrets(
    tool_env: ToolEnvironment, script: str, named: Sequence[Path], *, is_approved: bool
) -> None:
    """Raises ToolError if the command looks like writing a mask where the real value is."""
    masks = {found[0] for found in MASK.finditer(script)}
    for path in named if masks or is_approved else ():
        name = workspace_paths.relative(tool_env, workspace_paths.resolve(tool_env, path))
        old = text.shown(disk.peek(path, values.LARGEST)) or ""
        if is_approved and PLACEHOLDER in old:
            raise ToolRefused(f"{name} is a masked copy, which must not replace the real file.")
        seen = access.masked(tool_env, name, old)
        if mask := next((m for m in sorted(masks) if seen.count(m) > old.count(m)), None):
            raise ToolRefused(
                f"The command was not run. {mask} stands for a real value in {name}, which "
                "writing the mask would destroy. Change only the text around it."
            )


def masked_files(tool_env: ToolEnvironment) -> list[Path]:
    """Returns the files near the top of the workspace that a command would see masked."""
    return sorted(file.path for file in _to_mask(tool_env, inventory.take(tool_env).files.values()))


def _to_mask(tool_env: ToolEnvironment, files: Iterable[SensitiveFile]) -> list[SensitiveFile]:
    return [file for file in files if _has_secrets(file) and not _is_committed(tool_env, file)]


def _has_secrets(file: SensitiveFile) -> bool:
    is_unread = file.kind is SensitiveKind.ENV and not file.text and file.path.stat().st_size > 0
    return bool(file.spans) or file.kind is SensitiveKind.KEY or is_unread


def _masked_copy(file: SensitiveFile) -> bytes:
    document = text.decode(file.data)
    if file.kind is SensitiveKind.KEY or not (document and file.spans):
        return _WHOLE
    return document.encode(replace_spans(document.raw, file.spans, PLACEHOLDER + "{}"))


def _store(tool_env: ToolEnvironment, files: Iterable[SensitiveFile]) -> dict[Path, Path]:
    """Writes the masked copies, and returns each one's path by its original.

    A copy is named for its content, and is removed a day after its last use.
    """
    copies = {}
    for file in files:
        data, folder = _masked_copy(file), tool_env.settings.folder("masked")
        copies[file.path] = copy = folder / hashlib.sha256(data).hexdigest()
        try:
            os.utime(copy)
        except FileNotFoundError:
            disk.write(copy, data)
            for other in folder.iterdir():
                with suppress(FileNotFoundError):
                    if other.stat().st_mtime < time.time() - _COPIES_KEPT:
                        other.unlink()
    return copies


def _is_committed(tool_env: ToolEnvironment, file: SensitiveFile) -> bool:
    """Whether git's index has this content, so that the file need not be masked.

    Git would give the content to a command anyway, and would take a masked copy for an edit.
    """
    environ = tuple(git.environment(tool_env.settings.environ).items())
    return bool(file.data) and _was_staged(environ, tool_env.run_id, file.path, file.data)


@lru_cache(maxsize=_MOST_COPIES)
def _was_staged(environ: tuple[tuple[str, str], ...], run_id: str, path: Path, data: bytes) -> bool:
    """Caches git's answer for the run, since git reads its whole index to give it."""
    return git.has_staged(dict(environ), path, data)
