"""Finds and reads git repositories, and runs git in a way that starts no hook."""

import hashlib
import os
import subprocess
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.core import disk
from perdure.core.disk import real

CONFIGS = ("config", "config.worktree")
LARGEST_CONFIG = 10_000_000
_INERT = (
    "-c",
    "core.fsmonitor=",
    "-c",
    "protocol.allow=never",
    "-c",
    f"core.hooksPath={os.devnull}",
)
"""Options with which git runs no program that a repository names, short of a filter."""

_CONTROLS = (*CONFIGS, "commondir", "hooks")
_VARIABLES = ("PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM")
_TIMEOUT = 3
_SAFE_KEYS = {
    "core": "repositoryformatversion filemode bare logallrefupdates ignorecase symlinks "
    "precomposeunicode autocrlf eol quotepath sparsecheckout sparsecheckoutcone",
    "extensions": "objectformat refstorage worktreeconfig",
    "user": "name email",
    "remote": "url fetch push tagopt mirror promisor partialclonefilter",
    "branch": "remote merge rebase description",
    "submodule": "url active",
    "init": "defaultbranch",
    "pull": "rebase ff",
    "push": "default autosetupremote",
    "gc": "auto",
}
"""The settings that routine commands make, and that name no program."""


@dataclass(frozen=True)
class GitConfig:
    values: dict[str, str]
    files: tuple[Path, ...]
    """Every file that it comes from or would come from, included ones too."""


_known: dict[tuple[object, ...], tuple[list[object], GitConfig]] = {}


def is_dot_git(name: str) -> bool:
    # Case-insensitive file systems, and Windows drives, take all of these for `.git`.
    return name.lower().rstrip(". ") in (".git", "git~1")


def is_git_dir(folder: Path) -> bool:
    """Whether a folder is a git dir, which includes a bare repository."""
    return os.path.lexists(folder / "HEAD") and (
        all(os.path.lexists(folder / name) for name in ("objects", "refs"))
        or os.path.lexists(folder / "commondir")
    )


def is_hooks_folder(path: Path) -> bool:
    """Whether the path is a git dir's hooks folder, even if it does not exist."""
    return path.name == "hooks" and os.path.lexists(path.parent / "objects")


def work_trees(folder: Path) -> list[Path]:
    """Returns the repositories that `folder` lies in, innermost first."""
    return [tree for tree in (folder, *folder.parents) if os.path.lexists(tree / ".git")]


def git_dir(tree: Path) -> Path:
    """Returns where `.git` leads.

    In a linked worktree or a submodule it is a file that points there.
    """
    return pointed_at(tree / ".git") or real(tree / ".git")


def common_dir(directory: Path) -> Path:
    return pointed_at(directory / "commondir") or directory


def pointed_at(pointer: Path) -> Path | None:
    target = os.fsdecode(disk.peek(pointer, 8192)).removeprefix("gitdir:").strip()
    return real(pointer.parent / target) if target and "\0" not in target else None


def controls(directory: Path, *, nested: bool = True) -> list[Path]:
    """Returns the paths that make git run programs. `nested` adds submodules and worktrees."""
    found = [directory / name for name in _CONTROLS]
    for nest in ("modules", "worktrees") if nested else ():
        if os.path.islink(directory / nest):  # noqa: PTH114 (Path's raises if access is denied)
            found.append(directory / nest)
            continue
        for folder, inner, files in os.walk(directory / nest):
            found += [Path(folder, name) for name in inner if Path(folder, name).is_symlink()]
            if "HEAD" in files:
                found += controls(Path(folder))
                inner.clear()
    return found


def configured_controls(environ: Mapping[str, str], tree: Path) -> list[Path]:
    """Returns the config files that apply in `tree`, and the hooks that they lead to."""
    config = configuration(environ, tree)
    hooks = [common_dir(git_dir(tree)) / "hooks"]
    if stated := config.values.get("core.hookspath"):
        hooks.append(tree / expand(environ, stated))
        if hooks[-1].name == "_":  # Husky's stubs there run the scripts one folder up.
            hooks.append(hooks[-1].parent)
    # A hooks folder that holds the whole tree would make every file read-only.
    hooks = [folder for folder in hooks if not tree.is_relative_to(real(folder))]
    linked = []
    for folder in hooks:
        with suppress(OSError), os.scandir(folder) as entries:
            linked += [Path(entry.path) for entry in entries if entry.is_symlink()]
    return [*config.files, *hooks, *linked]


def configuration(environ: Mapping[str, str], tree: Path) -> GitConfig:
    """Returns the config that git would use in `tree`.

    It is cached until one of its files changes.
    """
    directory = git_dir(tree)
    key = (directory, *map(environ.get, _VARIABLES))
    if key in _known:
        stamps, config = _known[key]
        if stamps == _stamps(config.files):
            return config
    files = [*user_files(environ), common_dir(directory) / "config", directory / "config.worktree"]
    listing = _ask(environ, tree, "config", "--list", "--includes", "--show-origin", "-z")
    values = {}
    for origin, entry in zip(listing[::2], listing[1::2], strict=False):
        name, _, value = entry.partition("\n")
        values[name] = value
        if origin.startswith("file:"):
            files.append(source := Path(origin.removeprefix("file:")))
            if name.startswith(("include.", "includeif.")) and name.endswith(".path"):
                files.append(source.parent / expand(environ, value))
    config = GitConfig(values, tuple(dict.fromkeys(files)))
    if listing:
        _known[key] = _stamps(config.files), config
    return config


def unsafe_change(
    environ: Mapping[str, str], old: bytes, new: bytes, is_inside: Callable[[str], bool]
) -> str | None:
    """Returns a setting that differs between two configs, and that might make git run a program."""
    before, after = (_unsafe_settings(environ, config, is_inside) for config in (old, new))
    # Deleting a branch or a remote takes all of its settings along.
    removed = (each for each in before - after if not each[0].startswith(("branch.", "remote.")))
    return next((name for name, _ in (*(after - before), *removed)), None)


def redirects_push(environ: Mapping[str, str], old: bytes, new: bytes) -> bool:
    """Whether a push could go elsewhere with the second config. A new branch may track a remote."""
    before, after = _settings(environ, old), _settings(environ, new)
    remotes = {name[len("remote.") : -len(".url")] for name, _ in before if name.endswith(".url")}
    for name, value in set(after) - set(before):
        section, key = name.partition(".")[0], name.rpartition(".")[2]
        if section == "remote" and key in ("url", "push", "mirror"):
            return True
        if (section, key) == ("branch", "remote") and (
            value not in (".", *remotes) or (name in dict(before) and value != "origin")
        ):
            return True
    return False


def _settings(environ: Mapping[str, str], config: bytes) -> list[tuple[str, str]]:
    if not config:
        return []
    options = ("--file", "-", "--no-includes", "--list", "-z")
    try:
        listed = run(environment(environ), None, "config", *options, given=config)
    except OSError:
        return [("that cannot be read", os.fsdecode(config))]
    return [entry.partition("\n")[::2] for entry in os.fsdecode(listed).split("\0")[:-1]]


def _unsafe_settings(
    environ: Mapping[str, str], config: bytes, is_inside: Callable[[str], bool]
) -> Counter[tuple[str, str]]:
    found: Counter[tuple[str, str]] = Counter()
    for name, value in _settings(environ, config):
        section, key = name.partition(".")[0], name.rpartition(".")[2]
        is_safe = key in _SAFE_KEYS.get(section, "").split()
        if not (is_safe or (name == "core.worktree" and is_inside(value))):
            # A branch or a remote that is renamed keeps its settings.
            found[f"{section}.*.{key}" if section in ("branch", "remote") else name, value] += 1
    return found


def environment(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: environ[name] for name in _VARIABLES if name in environ}


def config_variables(settings: Mapping[str, str]) -> dict[str, str]:
    """Returns the environment variables that give git these settings."""
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def user_files(environ: Mapping[str, str]) -> list[Path]:
    return [user_home(environ) / ".gitconfig", user_folder(environ) / "config"]


def user_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or user_home(environ) / ".config", "git")


def user_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def expand(environ: Mapping[str, str], path: str) -> Path:
    return user_home(environ) / path[2:] if path.startswith("~/") else Path(path)


def ignored(environ: Mapping[str, str], tree: Path, folder: Path) -> set[Path]:
    """Returns the files and whole folders below `folder` that git ignores."""
    options = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
    names = _ask(environ, tree, "ls-files", *options, "--", str(folder))
    return {tree / name for name in names if name}


def has_staged(environ: Mapping[str, str], path: Path, content: bytes) -> bool:
    """Whether the index has this content, with either kind of line end, for the file."""
    trees = work_trees(path.parent)
    entries = _ask(environ, trees[0], "ls-files", "-s", "-z", "--", str(path)) if trees else []
    ids = blob_ids(content)
    return any(entry.split()[1] in ids for entry in entries if entry)


def blob_ids(content: bytes) -> set[str]:
    """Returns git's possible object ids for this content, with either line end and either hash."""
    versions = (content, content.replace(b"\r\n", b"\n"))
    blobs = [b"blob %d\0%s" % (len(each), each) for each in versions]
    return {hashlib.new(kind, blob).hexdigest() for blob in blobs for kind in ("sha1", "sha256")}


def run(
    variables: Mapping[str, str],
    directory: Path | None,
    *arguments: str,
    given: bytes = b"",
    tree: Path | None = None,
    seconds: int = 50,
    pass_fds: Sequence[int] = (),
) -> bytes:
    """Returns the output of git for the git dir `directory`. No hook runs. Raises OSError."""
    options = [f"--git-dir={directory}"] if directory else []
    options += [f"--work-tree={tree}"] if tree else []
    # `git config` runs no program, and would list these options among the user's own.
    options += _INERT if arguments[0] != "config" else ()
    try:
        done = subprocess.run(
            ["git", *options, *arguments],
            cwd=tree or "/",
            env=variables,
            input=given,
            capture_output=True,
            timeout=seconds,
            pass_fds=pass_fds,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"`git {arguments[0]}` took more than {seconds} s") from None
    if done.returncode:
        errors = " ".join(done.stderr.decode(errors="replace").split())
        raise OSError(f"`git {arguments[0]}` says: {errors[-500:].rstrip('.')}")
    return done.stdout


def _ask(environ: Mapping[str, str], tree: Path, *arguments: str) -> list[str]:
    """Returns git's NUL-separated output, which is empty if git is missing or fails."""
    variables = environment(environ) | {"GIT_LITERAL_PATHSPECS": "1"}
    try:
        answer = run(variables, git_dir(tree), *arguments, tree=tree, seconds=_TIMEOUT)
    except OSError:
        return []
    return os.fsdecode(answer).split("\0")


def _stamps(files: tuple[Path, ...]) -> list[object]:
    stamps: list[object] = []
    for file in files:
        with suppress(OSError):
            status = file.stat()
            stamps.append((file, status.st_ino, status.st_size, status.st_ctime_ns))
    return stamps
