"""Whether a file tool needs approval for a file, and what it may show of one. Blocks briefly."""

import posixpath
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from perdure.core.key_shapes import Span
from perdure.core.masking import replace_spans, storable
from perdure.tools import workspace
from perdure.tools.backends.folders import folder_of, remote_folder
from perdure.tools.base import Call, Place, Refused, ToolError
from perdure.tools.globs import Globs
from perdure.tools.sensitive import inventory, names, values
from perdure.tools.sensitive.names import Kind

_CREDENTIAL = "holds credentials"
_STARTUP = "is run by a shell or another program when it starts"
_IN_HOME = "is in the home folder, where programs keep credentials and what they run at start-up"


def is_exempt(place: Place) -> bool:
    """The author of a contract wrote its fixed steps, and so has named their files."""
    return bool(place.contract and place.contract.steps)


def reason(place: Place, given: str, *, to_write: bool = False) -> str:
    """Why using this path needs approval, to follow "because". Empty if it does not.

    Raises ToolError if the path may not be used at all.
    """
    if is_exempt(place):
        return ""
    name = folder_of(place).locate(given)
    spelt = posixpath.normpath(given).removeprefix(f"{workspace.root(place)}/")
    spellings = dict.fromkeys([name, *([] if spelt.startswith(("/", "../")) else [spelt])])
    what = next(filter(None, (describe(place, each) for each in spellings)), "")
    if not (what := what or _describe_other_name(place, name)):
        return ""
    if any(map(Globs(inventory.allowed_globs(place)).match, spellings)):
        return ""
    if not (to_write and _takes_effect(place, spellings)) and name in inventory.created_names(
        place
    ):
        return ""
    return f"{name} {what}" if spelt == name else f"{given} leads to {name}, which {what}"


def require_approved(call: Call, given: str, *, to_write: bool = False) -> None:
    """A link can be changed, or a file appear, after the call was ruled on. Raises ToolError."""
    if not call.needs_approval and (why := reason(call.place, given, to_write=to_write)):
        raise Refused(f"This needs approval, because {why}. Make the same call again to ask.")


def describe(place: Place, name: str) -> str:
    """What makes the file of this name sensitive, whoever may use it. Empty if nothing does."""
    far, top = remote_folder(place), str(workspace.root(place))
    path = f"/{name}" if far else posixpath.normpath(f"{top}/{name}")
    kind = names.kind_of(path, "" if far else top)
    if names.takes_effect_when_new(path, kind):
        return _STARTUP if kind is Kind.STARTUP else _CREDENTIAL
    if far:  # Its content is not at hand. `masked` hides what secrets a CONFIG file has.
        return _CREDENTIAL if kind in (Kind.ENV, Kind.KEY) else ""
    if kind and (file := inventory.file_at(Path(path), top)) and file.is_sensitive:
        return _CREDENTIAL
    return _IN_HOME if names.home_entry(path, top, str(inventory.user_home(place))) else ""


def is_guarded(place: Place, given: str) -> bool:
    """Whether reading it needs approval. False for a path that is not the workspace's."""
    try:
        return bool(reason(place, given))
    except ToolError:
        return False


def masked(place: Place, given: str, text: str) -> str:
    """A file's text as a model or the store may have it, with approval or without."""
    return storable(replace_spans(text, spans(place, given, text)))


def spans(place: Place, given: str, text: str) -> list[Span]:
    """Where the secrets are in a file's text."""
    found, name = place.masker().spans(text), given
    if is_guarded(place, given):
        name = given if names.kind_of(f"/{given}", "") else folder_of(place).locate(given)
    elif not _is_remote_config(place, given):
        return found
    kind = names.kind_of(f"/{name}", "")
    if file := inventory.latest(place).files.get(workspace.root(place) / name):
        name, kind = file.name, file.kind
    return [*found, *values.secret_spans(PurePosixPath(name).name, kind, text[: values.LARGEST])]


def candidates(place: Place) -> Callable[[str], bool]:
    """A quick test of a resolved name, for a search. What fails it needs no approval."""
    top, home = str(workspace.root(place)), str(inventory.user_home(place))
    files = inventory.take(place).files
    inodes = {workspace.identity(path) for path in files if workspace.has_other_names(path)}
    paths = set(map(str, files))

    def is_candidate(name: str) -> bool:
        path = f"{top}/{name}"
        if path in paths or names.kind_of(path, top) or names.home_entry(path, top, home):
            return True
        return bool(inodes) and workspace.identity(Path(path)) in inodes

    return is_candidate


def _is_remote_config(place: Place, name: str) -> bool:
    if names.kind_of(f"/{name}", "") is not Kind.CONFIG or not remote_folder(place):
        return False
    return not (is_exempt(place) or Globs(inventory.allowed_globs(place)).match(name))


def _takes_effect(place: Place, spellings: Iterable[str]) -> bool:
    top, home = str(workspace.root(place)), str(inventory.user_home(place))
    return any(
        names.takes_effect_when_new(path, names.kind_of(path, top))
        or names.home_entry(path, top, home)
        for path in (f"{top}/{name}" for name in spellings)
    )


def _describe_other_name(place: Place, name: str) -> str:
    """For a file that a sensitive name is a link to, symbolic or hard."""
    if remote_folder(place):
        return ""
    path, files = workspace.root(place) / name, inventory.latest(place).files
    file = files.get(path)
    if file is None and workspace.has_other_names(path):
        same = workspace.identity(path)
        file = next(
            (each for each in files.values() if workspace.identity(each.path) == same), None
        )
    if file is None or (file.path, file.name) == (path, path.name):
        return ""
    return _STARTUP if file.kind is Kind.STARTUP else _CREDENTIAL
