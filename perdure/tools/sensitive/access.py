"""Decides whether a file tool needs approval for a file, and what it may show of one.

The functions here do blocking I/O.
"""

import posixpath
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from perdure.core.key_shapes import KeyMatch
from perdure.core.masking import replace_spans, storable
from perdure.tools.backends.folders import folder_of, remote_folder
from perdure.tools.base import Invocation, ToolEnvironment, ToolError, ToolRefused
from perdure.tools.files import workspace_paths
from perdure.tools.sensitive import inventory, names, values
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.sensitive.names import SensitiveKind
from perdure.tools.workspace.globs import Globs

_CREDENTIAL = "holds credentials"
_STARTUP = "is run by a shell or another program when it starts"
_IN_HOME = "is in the home folder, where programs keep credentials and what they run at start-up"


def is_exempt(tool_env: ToolEnvironment) -> bool:
    """Whether the contract has fixed steps.

    Its author has then named every file, so none needs approval, unless data could name one.
    """
    return bool(tool_env.contract and tool_env.contract.steps) and not tool_env.has_untrusted_data


def reason(tool_env: ToolEnvironment, given: str, *, to_write: bool = False) -> str:
    """Returns why using this path needs approval, as a clause to follow "because", or else "".

    Raises ToolError if the path may not be used at all.
    """
    if is_exempt(tool_env):
        return ""
    name = folder_of(tool_env).locate(given)
    spelt = posixpath.normpath(given).removeprefix(f"{workspace_paths.root(tool_env)}/")
    spellings = dict.fromkeys([name, *([] if spelt.startswith(("/", "../")) else [spelt])])
    what = next(filter(None, (describe(tool_env, each) for each in spellings)), "")
    if not (what := what or _describe_other_name(tool_env, name)):
        return ""
    if any(map(Globs(inventory.allowed_globs(tool_env)).match, spellings)):
        return ""
    if not (to_write and _takes_effect(tool_env, spellings)) and name in inventory.created_names(
        tool_env
    ):
        return ""
    return f"{name} {what}" if spelt == name else f"{given} leads to {name}, which {what}"


def require_approved(call: Invocation, given: str, *, to_write: bool = False) -> None:
    """Raises ToolError if the path needs an approval that the call lacks.

    A link can be changed, or a file appear, after the policy allowed the call.
    """
    if not call.needs_approval and (why := reason(call.tool_env, given, to_write=to_write)):
        raise ToolRefused(f"This needs approval, because {why}. Make the same call again to ask.")


def describe(tool_env: ToolEnvironment, name: str) -> str:
    """Returns what makes this file sensitive, whoever may use it, or the empty string."""
    remote, top = remote_folder(tool_env), str(workspace_paths.root(tool_env))
    path = f"/{name}" if remote else posixpath.normpath(f"{top}/{name}")
    kind = names.kind_of(path, "" if remote else top)
    if names.takes_effect_when_new(path, kind):
        return _STARTUP if kind is SensitiveKind.STARTUP else _CREDENTIAL
    if remote:  # The content is on another host. `masked` hides the secrets in a CONFIG file.
        return _CREDENTIAL if kind in (SensitiveKind.ENV, SensitiveKind.KEY) else ""
    if kind and (file := inventory.file_at(Path(path), top)) and file.is_sensitive:
        return _CREDENTIAL
    return _IN_HOME if names.home_entry(path, top, str(inventory.user_home(tool_env))) else ""


def is_guarded(tool_env: ToolEnvironment, given: str) -> bool:
    """Whether reading the path needs approval. False for a path outside the workspace."""
    try:
        return bool(reason(tool_env, given))
    except ToolError:
        return False


def masked(tool_env: ToolEnvironment, given: str, text: str) -> str:
    """Returns a file's text with its secrets masked, which applies even after an approval."""
    return storable(replace_spans(text, spans(tool_env, given, text)))


def spans(tool_env: ToolEnvironment, given: str, text: str) -> list[KeyMatch]:
    """Returns where the secrets are in a file's text."""
    found, name = run_masker(tool_env).spans(text), given
    if is_guarded(tool_env, given):
        name = given if names.kind_of(f"/{given}", "") else folder_of(tool_env).locate(given)
    elif not _is_remote_config(tool_env, given):
        return found
    kind = names.kind_of(f"/{name}", "")
    if file := inventory.latest(tool_env).files.get(workspace_paths.root(tool_env) / name):
        name, kind = file.name, file.kind
    return [*found, *values.secret_spans(PurePosixPath(name).name, kind, text[: values.LARGEST])]


def candidates(tool_env: ToolEnvironment) -> Callable[[str], bool]:
    """Returns a quick filter of resolved names for a search.

    A name that fails needs no approval.
    """
    top, home = str(workspace_paths.root(tool_env)), str(inventory.user_home(tool_env))
    files = inventory.take(tool_env).files
    inodes = {
        workspace_paths.identity(path) for path in files if workspace_paths.has_other_names(path)
    }
    paths = set(map(str, files))

    def is_candidate(name: str) -> bool:
        path = f"{top}/{name}"
        if path in paths or names.kind_of(path, top) or names.home_entry(path, top, home):
            return True
        return bool(inodes) and workspace_paths.identity(Path(path)) in inodes

    return is_candidate


def _is_remote_config(tool_env: ToolEnvironment, name: str) -> bool:
    if names.kind_of(f"/{name}", "") is not SensitiveKind.CONFIG or not remote_folder(tool_env):
        return False
    return not (is_exempt(tool_env) or Globs(inventory.allowed_globs(tool_env)).match(name))


def _takes_effect(tool_env: ToolEnvironment, spellings: Iterable[str]) -> bool:
    top, home = str(workspace_paths.root(tool_env)), str(inventory.user_home(tool_env))
    return any(
        names.takes_effect_when_new(path, names.kind_of(path, top))
        or names.home_entry(path, top, home)
        for path in (f"{top}/{name}" for name in spellings)
    )


def _describe_other_name(tool_env: ToolEnvironment, name: str) -> str:
    """Describes a file that is the target of a symlink or hard link with a sensitive name."""
    if remote_folder(tool_env):
        return ""
    path, files = workspace_paths.root(tool_env) / name, inventory.latest(tool_env).files
    file = files.get(path)
    if file is None and workspace_paths.has_other_names(path):
        same = workspace_paths.identity(path)
        file = next(
            (each for each in files.values() if workspace_paths.identity(each.path) == same), None
        )
    if file is None or (file.path, file.name) == (path, path.name):
        return ""
    return _STARTUP if file.kind is SensitiveKind.STARTUP else _CREDENTIAL
