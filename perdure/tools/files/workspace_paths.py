"""Turns a path that a model or a contract gave into a real one inside the workspace."""

import os
import stat
from pathlib import Path

from perdure.core import file_names
from perdure.core.disk import real
from perdure.tools.base import ToolEnvironment, ToolError, ToolRefused

LONGEST_PATH = 4096


def root(tool_env: ToolEnvironment) -> Path:
    """Returns the workspace with its symlinks followed."""
    return real(tool_env.workspace)


def resolve(tool_env: ToolEnvironment, path: str | Path) -> Path:
    """Returns where `path` leads, with every symlink followed. It need not exist.

    Raises ToolError if that is outside the workspace or inside Perdure's home.
    """
    top = root(tool_env)
    try:
        if len(os.fsencode(path) if isinstance(path, Path) else path.encode()) > LONGEST_PATH:
            raise ToolError(f"A path may have at most {LONGEST_PATH:,} bytes.")
        found = real(top / path)
    except ValueError:
        raise ToolError(f"{str(path)!r} has a character that no path may have.") from None
    if str(path).startswith("~/") or not found.is_relative_to(top):
        fix = f"Give a path relative to it, such as `{Path(path).name or '.'}`."
        raise ToolRefused(f"{path} leads outside the workspace. {fix}")
    if _in_home(tool_env.settings.home, top, found):
        raise ToolRefused(f"{path} is Perdure's own data, which a run may not open.")
    return found


def resolve_typed(tool_env: ToolEnvironment, given: str) -> Path:
    """Resolves a path for a file tool, whose caller cannot see how a name is spelt on the disk."""
    if not os.path.lexists(root(tool_env) / given):
        resolve(tool_env, given)  # An error then quotes the path as it was given.
    return resolve(tool_env, file_names.on_disk(root(tool_env), given))


def relative(tool_env: ToolEnvironment, resolved: Path) -> str:
    """Returns the relative form in which a resolved path is shown, stored and matched."""
    return resolved.relative_to(root(tool_env)).as_posix()


def identity(path: Path) -> tuple[int, int] | None:
    """Returns the device and inode, which hard links and spellings in another case share."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def has_other_names(path: Path) -> bool:
    try:
        status = path.stat()
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1


def _in_home(home: Path, top: Path, path: Path) -> bool:
    home_identity = identity(home)
    if home_identity is None:
        return path.is_relative_to(home)
    # Folders above the workspace do not count, so a scratch workspace may lie in the home.
    below_top = [path, *path.parents][: len(path.parts) - len(top.parts) + 1]
    if home_identity in map(identity, below_top):
        return True
    # Closing the database under any name would drop the locks that SQLite holds on it.
    return has_other_names(path) and identity(path) in map(identity, home.iterdir())
