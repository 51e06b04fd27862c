"""What confined commands see as `/tmp` and `/dev/shm`. It lasts for a run or a conversation."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from perdure.config.settings import Settings
from perdure.core import disk
from perdure.core.ids import derived_id
from perdure.tools.base import ToolEnvironment
from perdure.tools.workspace import git
from perdure.tools.workspace.changes import storage
from perdure.tools.workspace.changes.generated import generated_folders
from perdure.tools.workspace.changes.record import ChangeRecord, is_users_file
from perdure.tools.workspace.changes.trash import KEPT_DAYS, Trash

MOUNT_POINT = Path("/tmp")
SHARED_MEMORY = Path("/dev/shm")
CACHE_VARIABLES = {
    "XDG_CACHE_HOME": "/tmp/.cache",
    "XDG_STATE_HOME": "/tmp/.state",
    "npm_config_cache": "/tmp/.npm",
    "YARN_GLOBAL_FOLDER": "/tmp/.yarn",
    "GRADLE_USER_HOME": "/tmp/.gradle",
    "MAVEN_USER_HOME": "/tmp/.m2",
    "MAVEN_OPTS": "-Dmaven.repo.local=/tmp/.m2/repository",
    "CARGO_HOME": "/tmp/.cargo",
    "GOPATH": "/tmp/.go",
}
"""Variables that move tools' caches to /tmp, for a command whose home folder is read-only."""

_OWNERS_DOWNLOADS = {"CARGO_HOME": (".cargo", "registry"), "GOPATH": ("go", "pkg")}
"""By variable: its default under the user's home, and the folder in it that the sandbox shows."""
_MAY_HOLD_ORIGINALS = "unsupervised"


def folder(tool_env: ToolEnvironment, *, is_supervised: bool) -> Path:
    """Creates and returns the folder to show as `/tmp`.

    An unsupervised command can move a file there without a copy being saved, so its use of the
    folder is noted.
    """
    tool_env.settings.folder("tmp")
    (path := own_folder(tool_env) / "tmp").mkdir(mode=0o700, parents=True, exist_ok=True)
    shared_memory(path).mkdir(mode=0o700, exist_ok=True)
    path.parent.touch()
    if not is_supervised:
        (path.parent / _MAY_HOLD_ORIGINALS).write_text(storage.run_name(tool_env))
    return path


def shared_memory(scratch: Path) -> Path:
    """Returns the folder to show as `/dev/shm`, beside the one that `folder` returns."""
    return scratch.with_name("shm")


def owners_downloads(tool_env: ToolEnvironment) -> dict[str, Path]:
    """Returns the packages that Cargo and Go have fetched for the user, by the tool's variable."""
    environ = tool_env.settings.environ
    home = git.user_home(environ)
    return {
        name: Path((environ.get(name) or str(home / default)).split(os.pathsep)[0]) / inner
        for name, (default, inner) in _OWNERS_DOWNLOADS.items()
    }


def cache_variables(tool_env: ToolEnvironment, scratch: Path) -> dict[str, str]:
    """Returns the cache variables.

    Cargo and Go build from the user's own downloads, until a command can fetch others.
    """
    variables = dict(CACHE_VARIABLES)
    for name, downloads in owners_downloads(tool_env).items():
        has_fetched = os.path.lexists(scratch / Path(variables[name]).name)
        if os.access(downloads, os.R_OK) and not (tool_env.network or has_fetched):
            del variables[name]
    return variables


def clear_mount_points(scratch: Path, names: Iterable[str]) -> None:
    """Removes symlinks that earlier commands left at these names, which would redirect mounts."""
    for name in names:
        if (scratch / name).is_symlink():
            (scratch / name).unlink()


def may_hold_originals(tool_env: ToolEnvironment) -> bool:
    return (own_folder(tool_env) / _MAY_HOLD_ORIGINALS).exists()


def contents(
    tool_env: ToolEnvironment, on_error: Callable[[], None], besides: Iterable[str] = ()
) -> Iterator[tuple[str, os.stat_result]]:
    """Yields every entry in the scratch folders for `/tmp` and `/dev/shm`.

    `on_error` is called for each folder that cannot be read. `besides` are folders to skip, as a
    command names them.
    """
    tmp = own_folder(tool_env) / "tmp"
    skipped = {f"{tmp.parent}{each}" for each in besides}
    folders = [str(tmp), str(shared_memory(tmp))]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        yield entry.path, entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False) and entry.path not in skipped:
                            folders.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            on_error()


def keep_moved_files(tool_env: ToolEnvironment, record: ChangeRecord) -> list[str]:
    """Links into the trash, and returns, the workspace files that a command moved here."""
    generated = generated_folders(change.path for change in record.changes)
    gone: defaultdict[tuple[int, int | None], list[str]] = defaultdict(list)
    for c in record.changes:
        if c.before and c.is_saved and is_users_file(c) and c.path not in generated:
            gone[c.before.size, c.before.modified].append(c.path)
    own, trash, kept = (
        own_folder(tool_env),
        Trash(tool_env.settings, storage.run_name(tool_env)),
        [],
    )
    left = {change.path for change in record.changes if change.after}
    if all(map(left.issuperset, gone.values())):
        return []
    for path, status in contents(tool_env, lambda: None, besides=CACHE_VARIABLES.values()):
        # A move keeps the modification time. Files that were unpacked together can share one.
        names = [n for n in gone.get((status.st_size, status.st_mtime_ns), ()) if n not in left]
        if names and stat.S_ISREG(status.st_mode):
            name = max(names, key=lambda name: Path(name).name == Path(path).name)
            with suppress(OSError), disk.parent_of(own, Path(path)) as parent:
                trash.take(parent, Path(path).name, name, leave_in_place=True)
                left.add(name)
                kept.append(name)
    return sorted(kept)


def remove_file(tool_env: ToolEnvironment, path: Path) -> bool:
    with suppress(OSError), disk.parent_of(own_folder(tool_env), path) as parent:
        os.unlink(path.name, dir_fd=parent)
        return True
    return False


def remove(tool_env: ToolEnvironment) -> None:
    _remove(tool_env.settings, own_folder(tool_env))


def remove_unused(settings: Settings) -> None:
    """Removes the scratch folders that no command has used for `KEPT_DAYS` days."""
    for own in (settings.home / "tmp").glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - own.stat().st_mtime > KEPT_DAYS * 24 * 3600:
                _remove(settings, own)


def _remove(settings: Settings, own: Path) -> None:
    for path in (own / "tmp", shared_memory(own / "tmp")):
        if (marker_file := own / _MAY_HOLD_ORIGINALS).exists() and any(path.glob("*")):
            with disk.parent_of(own, path) as parent:
                Trash(settings, marker_file.read_text()).take(parent, path.name, path.name)
    disk.remove_tree(own)


def own_folder(tool_env: ToolEnvironment) -> Path:
    """Returns the private folder of the run or conversation.

    It holds both scratch folders and other data of the same lifetime. No command sees it.
    """
    owner = derived_id(tool_env.principal, tool_env.session_id or tool_env.run_id)
    return tool_env.settings.home / "tmp" / owner
