"""What a command may do with sensitive files. Everything blocks.

It reads a copy in which the secrets are replaced, so a test suite can load `.env`, and no encoding
of its output gives a secret away. To read or change the real file, the call names it, and asks.
"""

import hashlib
import os
import posixpath
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from perdure.core.ids import RunId
from perdure.core.masking import MASK, replace_spans
from perdure.tools import disk, git, sandbox, supervision, text, workspace
from perdure.tools.backends.folders import remote_folder
from perdure.tools.backends.named import LOCAL
from perdure.tools.base import Call, Place, Refused, ToolError
from perdure.tools.globs import Globs
from perdure.tools.process import Finished
from perdure.tools.sensitive import access, inventory, names, values
from perdure.tools.sensitive.inventory import PLACEHOLDER, File
from perdure.tools.sensitive.names import FileAccess, Kind

ARGUMENT = "sensitive_files"

_WORD = re.compile(r"[\w./@+~-]{1,4096}")
_MOST_WORDS = 500
_MOST_COPIES = 1000
_COPIES_KEPT = 24 * 3600
_WHOLE = f"{PLACEHOLDER}file\n".encode()


def reasons(call: Call, script: str) -> list[str]:
    """Why the command needs approval. Raises ToolError for a file that no command may use."""
    place = call.place
    if access.is_exempt(place):
        return []
    found = [why for _, why in _requested(call)]
    if not supervision.is_supervised(place):
        found += _named_and_unguarded(place, script)
    return list(dict.fromkeys(found))


def file_access(call: Call, script: str) -> FileAccess:
    """`script` is empty for a command of the contract. Raises ToolError."""
    place = call.place
    if access.is_exempt(place):
        return FileAccess(allowed_globs=("**",))
    if remote_folder(place):
        return FileAccess()
    top, named = workspace.root(place), [*_existing(place, script)]
    found = inventory.take(place, named, far=True)
    requested = [path for path, _ in _requested(call)] if call.needs_approval else []
    _keep_secrets(place, script, named, is_approved=bool(requested))
    globs = inventory.allowed_globs(place)
    allowed = (_unit(place, top / glob) for glob in globs)
    approved = (*requested, *map(disk.real, requested), *found.allowed, *allowed)
    files = [f for f in found.files.values() if not any(map(f.path.is_relative_to, approved))]
    hiding = _to_mask(place, files) if sandbox.is_sandboxed(place) else []
    dots = [path for path in _dot_entries(place) if path not in approved]
    hiding += [File(path, path.name, Kind.KEY, b"") for path in dots if path.is_file()]
    if len(hiding) > _MOST_COPIES:
        raise ToolError(
            f"The workspace has more than {_MOST_COPIES:,} credential files, which is the most "
            "that can be masked. Its owner can allow them under `authority.sensitive_files`."
        )
    try:
        copies = _store(place, hiding)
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
        may_move=bool(script) and not is_background and _is_main_agent(place),
    )


def requested_instructions(call: Call) -> list[str]:
    """The files of instructions and the git configs that it names, if it may not change those."""
    globs, top = Globs(call.place.instruction_globs), workspace.root(call.place)
    given = call.arguments.get(ARGUMENT, ()) if call.place.instruction_globs else ()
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


def _is_main_agent(place: Place) -> bool:
    """Its calls run one after another, while sub-agents work side by side."""
    from perdure.store import transcript  # `validate` does not need the store.

    return place.transcript_id in (None, transcript.id_for(place.session_id or RunId(place.run_id)))


def note(place: Place, script: str, finished: Finished) -> str:
    """Tells the model of masked files that seem to matter to the command, and how to ask."""
    top, home = workspace.root(place), inventory.user_home(place)
    output, has_failed = finished.output, not finished.succeeded
    copies, is_supervised = place.file_access.masked_copies, supervision.is_supervised(place)
    said = {word.rpartition("/")[2] for word in _words(f"{script}\n{output}")} if copies else ()
    is_cause = PLACEHOLDER in output or (has_failed and bool(place.network))
    touched = [os.path.relpath(p, top) for p in sorted(copies) if is_cause or p.name in said]
    notes = []
    if touched:
        notes.append(
            f"The command saw a read-only copy of {', '.join(touched[:5])} with the secrets masked."
        )
    if has_failed and top == home and sandbox.uses_bubblewrap(place):
        entries = {_unit(place, top / word.removeprefix("~/")) for word in _words(script)}
        hidden = sorted(p.name for p in entries - {*place.file_access.approved} if _is_dot(p, top))
        notes += [f"The command saw {', '.join(hidden[:5])} as empty."] if hidden else []
    if notes:
        notes.append(f"To ask a person for the real file, call `terminal` with it in `{ARGUMENT}`.")
    # The supervisor does not let git store one.
    for path, copy in copies.items() if "git" in script and not is_supervised else ():
        if git.has_staged(place.settings.environ, path, disk.peek(copy, 2 * values.LARGEST)):
            name = os.path.relpath(path, top)
            notes.append(
                f"Git was given the masked copy of {name}: unstage it, or amend the commit."
            )
    return " ".join(notes)


def _requested(call: Call) -> Iterator[tuple[Path, str]]:
    place, top = call.place, workspace.root(call.place)
    for given in call.arguments.get(ARGUMENT, ()):
        if top == inventory.user_home(place):
            given = given.removeprefix("~/")
        if is_git_config(given):
            continue  # That of a linked worktree lies outside the workspace.
        if why := access.reason(place, given, to_write=True):
            # Approval is for the file that was shown, so the path must not depend on a link.
            if why.startswith(f"{given} leads to") and not access.describe(place, given):
                raise ToolError(f"{why}. Give that path in `{ARGUMENT}`.")
            path = _unit(place, top / given)
            is_wider = path != Path(posixpath.normpath(top / given))
            yield (
                path,
                f"the command could use all of {path.name}, where {why}" if is_wider else why,
            )


def _unit(place: Place, path: Path) -> Path:
    """The sandbox hides or shows a dot folder of the home as a whole."""
    name, top = posixpath.normpath(path), str(workspace.root(place))
    return Path(names.home_entry(name, top, str(inventory.user_home(place))) or name)


def _dot_entries(place: Place) -> list[Path]:
    """Those of the home that a container must hide. Bubblewrap hides them by itself."""
    top, is_container = workspace.root(place), place.sandbox not in LOCAL
    if not (is_container and top == inventory.user_home(place) and sandbox.is_sandboxed(place)):
        return []
    entries = (path for path in top.glob(".*") if _is_dot(path, top) and not path.is_symlink())
    return [path for path in entries if path != place.settings.home]


def _is_dot(path: Path, home: Path) -> bool:
    is_hidden = path.parent == home and path.name.startswith(".") and path.name != ".git"
    return is_hidden and os.path.lexists(path)


def _named_and_unguarded(place: Place, script: str) -> Iterator[str]:
    """With no supervisor, the text of a command is all that there is to go by."""
    is_confined = sandbox.is_sandboxed(place)
    for word in _words(script):
        path = f"/{word}"
        kind = names.kind_of(path, "")
        if kind is None or (is_confined and not names.takes_effect_when_new(path, kind)):
            continue
        try:
            yield from filter(None, [access.reason(place, word, to_write=True)])
        except ToolError:  # It lies outside the workspace.
            if not is_confined and kind is not Kind.CONFIG:
                yield f"it names {word}, a credential or start-up file"


def _words(script: str) -> list[str]:
    plain = re.sub(r"\$\{?HOME\}?", "~", script)
    return list(dict.fromkeys(_WORD.findall(plain)))


def _existing(place: Place, script: str) -> Iterator[Path]:
    top = workspace.root(place)
    for word in islice(_words(script), _MOST_WORDS):
        with suppress(ToolError):
            if os.path.isfile(top / word) and workspace.resolve(place, word):  # noqa: PTH113
                yield Path(posixpath.normpath(top / word))


def _keep_secrets(place: Place, script: str, named: Sequence[Path], *, is_approved: bool) -> None:
    """Raises ToolError if the command looks like writing a mask where the real value is."""
    masks = {found[0] for found in MASK.finditer(script)}
    for path in named if masks or is_approved else ():
        name = workspace.relative(place, workspace.resolve(place, path))
        old = text.shown(disk.peek(path, values.LARGEST)) or ""
        if is_approved and PLACEHOLDER in old:
            raise Refused(f"{name} is a masked copy, which must not replace the real file.")
        seen = access.masked(place, name, old)
        if mask := next((m for m in sorted(masks) if seen.count(m) > old.count(m)), None):
            raise Refused(
                f"The command was not run. {mask} stands for a real value in {name}, which "
                "writing the mask would destroy. Change only the text around it."
            )


def masked_files(place: Place) -> list[Path]:
    """The files near the top of the workspace that a command would see masked."""
    return sorted(file.path for file in _to_mask(place, inventory.take(place).files.values()))


def _to_mask(place: Place, files: Iterable[File]) -> list[File]:
    return [file for file in files if _has_secrets(file) and not _is_committed(place, file)]


def _has_secrets(file: File) -> bool:
    is_unread = file.kind is Kind.ENV and not file.text and file.path.stat().st_size > 0
    return bool(file.spans) or file.kind is Kind.KEY or is_unread


def _masked_copy(file: File) -> bytes:
    document = text.decode(file.data)
    if file.kind is Kind.KEY or not (document and file.spans):
        return _WHOLE
    return document.encode(replace_spans(document.raw, file.spans, PLACEHOLDER + "{}"))


def _store(place: Place, files: Iterable[File]) -> dict[Path, Path]:
    """Each copy is named for its content, and is removed a day after its last use."""
    copies = {}
    for file in files:
        data, folder = _masked_copy(file), place.settings.folder("masked")
        copies[file.path] = copy = folder / hashlib.sha256(data).hexdigest()
        try:
            os.utime(copy)
        except FileNotFoundError:
            with disk.parent_of(folder, copy) as parent:
                disk.write_in(parent, copy.name, data, mode=0o600, durable=True)
            for other in folder.iterdir():
                with suppress(FileNotFoundError):
                    if other.stat().st_mtime < time.time() - _COPIES_KEPT:
                        other.unlink()
    return copies


def _is_committed(place: Place, file: File) -> bool:
    """Git would give such content to a command anyway, and would take a masked copy for an edit."""
    environ = tuple(git.environment(place.settings.environ).items())
    return bool(file.data) and _was_staged(environ, place.run_id, file.path, file.data)


@lru_cache(maxsize=_MOST_COPIES)
def _was_staged(environ: tuple[tuple[str, str], ...], run_id: str, path: Path, data: bytes) -> bool:
    """Git is asked once in a run, since it reads its whole index to answer."""
    return git.has_staged(dict(environ), path, data)
