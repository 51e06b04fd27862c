"""Files outside the workspace, which the owner may approve for reading. Everything here blocks."""

import os
from pathlib import Path

from perdure.core import disk, file_names
from perdure.core.ids import OWNER, RunId
from perdure.core.states import EffectState
from perdure.tools.backends.folders import remote_folder
from perdure.tools.base import ToolEnvironment, ToolError, ToolRefused
from perdure.tools.files import workspace_paths
from perdure.tools.sensitive import inventory, names

_SYSTEM = ("/proc", "/sys", "/dev", "/run", "/etc/shadow", "/etc/gshadow")


def named_by(tool_env: ToolEnvironment, given: str) -> Path | None:
    """Returns the absolute path, if its text leads outside a conversation's workspace."""
    is_usable = given.isprintable() or file_names.comparable(given).isprintable()
    if not (tool_env.session_id and is_usable) or len(given) > workspace_paths.LONGEST_PATH:
        return None
    top = workspace_paths.root(tool_env)
    start = inventory.user_home(tool_env) / given[2:] if f"{given}/".startswith("~/") else given
    path = Path("/", os.path.normpath(top / start).lstrip("/"))
    return None if path.is_relative_to(top) or remote_folder(tool_env) else path


def locate(tool_env: ToolEnvironment, given: str) -> Path | None:
    """Returns the real path, if it is outside the workspace and this person may be asked for it.

    Raises ToolError if no approval can open it.
    """
    path = named_by(tool_env, given)
    if path is None or not _is_owners_own(tool_env):
        return None
    real = disk.real(Path("/", file_names.on_disk(Path("/"), str(path)[1:])))
    if real.is_relative_to(workspace_paths.root(tool_env)) and not given.startswith("~"):
        return None
    if any(_may_hold_secrets(tool_env, each) for each in (path, real)):
        raise ToolRefused(
            f"{given} is outside the workspace, in a place for credentials or for Perdure's own "
            "data. No approval opens it."
        )
    # An approval is bound to the argument, so no link that could change may lie between the two.
    is_inside = real.is_relative_to(workspace_paths.root(tool_env))
    if is_inside or file_names.comparable(str(real)) != file_names.comparable(str(path)):
        raise ToolError(f"{given} leads to {file_names.shown(str(real))}. Give that path.")
    return real


def reason(tool_env: ToolEnvironment, given: str, path: Path) -> str:
    """Returns a clause to follow "because", or "" if it was approved earlier in this turn."""
    from perdure.store import effects

    run_id = RunId(tool_env.run_id)
    done = tool_env.require_store().read_now(effects.of_run, run_id, EffectState.DONE)
    approved = (each for each in done if each.tool == "read_file" and each.approval_id)
    if any(each.arguments["path"] == given for each in approved):
        return ""
    return f"{file_names.shown(str(path))} is outside the workspace"


def _is_owners_own(tool_env: ToolEnvironment) -> bool:
    """Whether the owner sent this turn's message, in private and with all tools."""
    from sqlmodel import Session

    from perdure.store import pairings
    from perdure.store.tables import SessionRow, TurnRow

    def query(db: Session) -> bool:
        turn, session = db.get(TurnRow, tool_env.run_id), db.get(SessionRow, tool_env.session_id)
        if turn is None or session is None or session.shared_in:
            return False
        return not pairings.is_confined(db, turn.pairing)

    return tool_env.principal == OWNER and tool_env.require_store().read_now(query)


def _may_hold_secrets(tool_env: ToolEnvironment, path: Path) -> bool:
    home, folded = tool_env.settings.home, disk.folded(str(path))
    closed = (*_SYSTEM, str(home), str(disk.real(home)))
    if folded.startswith(tuple(map(disk.folded, closed))):
        return True
    if names.home_entry(str(path), "/", str(inventory.user_home(tool_env))):
        return True
    if names.kind_of(str(path), "") or names.kind_of(f"/{path.name}", ""):
        return True
    own = [*home.glob("*"), *home.glob("profiles/*/*")]  # They may be links, or have other names.
    identity = workspace_paths.identity(path)
    return identity is not None and identity in map(workspace_paths.identity, own)
