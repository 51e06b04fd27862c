"""Confines the commands that a model wrote, with bubblewrap. The functions here do blocking I/O."""

# os.path is used, because the tests of pathlib raise where access is denied.
# ruff: noqa: PTH110

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from perdure.config import outbound
from perdure.config.settings import Settings
from perdure.core.disk import real
from perdure.tools.backends import named
from perdure.tools.backends.base import UNATTENDED
from perdure.tools.base import ToolEnvironment, ToolError
from perdure.tools.files.workspace_paths import root
from perdure.tools.sandbox import scratch, visible_paths
from perdure.tools.sandbox.mounts import (
    VISIBLE,
    MountAccess,
    Plan,
    access_at,
    lies_in,
    options,
    parents,
    seal_ways_through,
)
from perdure.tools.sandbox.network import mirrors, scoped_exec
from perdure.tools.workspace import git

_ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session")
_SYSTEM = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")

_PASSED_ON = re.compile(
    r"HOME|USER|LOGNAME|LANG|LANGUAGE|LC_\w+|TZ|VIRTUAL_ENV|CONDA_PREFIX|JAVA_HOME|GOROOT|GOPATH"
    r"|PYENV_(ROOT|VERSION)|NVM_DIR|(CARGO|RUSTUP|VOLTA)_HOME|SSL_CERT_(FILE|DIR)"
    r"|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)"
    r"|PIP_CERT|GIT_SSL_CAINFO|CARGO_HTTP_CAINFO|UV_NATIVE_TLS"
)
_GIT_SETTINGS = (
    "user.name",
    "user.email",
    "core.autocrlf",
    "core.excludesfile",
    "init.defaultbranch",
)

_working: set[str] = set()


def why_unavailable(settings: Settings) -> str | None:
    """Returns None if bubblewrap works here, or else the cause and the fix."""
    if sys.platform != "linux":
        return "The sandbox needs Linux. Run Perdure in a Linux container or virtual machine."
    bwrap = program(settings)
    if not bwrap:
        return (
            "bubblewrap is not installed. Install the package `bubblewrap`, "
            "for example with `sudo apt install bubblewrap`."
        )
    if bwrap not in _working:
        try:
            probe = bare_argv(bwrap, ["/bin/sh", "-c", ":"])
            tried = subprocess.run(probe, capture_output=True, timeout=20, check=False)
            problem = tried.returncode and (tried.stderr.decode(errors="replace") or "it failed")
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = str(error)
        if problem:
            return (
                f"bubblewrap cannot make a sandbox here ({problem.strip()}). Allow it to create "
                "user namespaces: on Ubuntu through an AppArmor profile for bwrap, and in a "
                "container through its security options."
            )
        _working.add(bwrap)
    return None


def is_sandboxed(tool_env: ToolEnvironment) -> bool:
    """Whether the model's commands are confined, by whichever backend. Raises ToolError."""
    backend = named.backend(tool_env)
    return backend.confined if backend else _has_bubblewrap(tool_env)


def require(tool_env: ToolEnvironment) -> None:
    """Raises ToolError if the contract insists on a sandbox that this machine lacks."""
    if tool_env.sandbox not in ("auto", "none"):
        backend = named.backend(tool_env)
        if problem := backend.unavailable() if backend else why_unavailable(tool_env.settings):
            raise ToolError(f"The contract says `sandbox: {tool_env.sandbox}`. {problem}")
    if problem := why_no_host_filter(tool_env):
        raise ToolError(problem)


def why_no_host_filter(tool_env: ToolEnvironment) -> str | None:
    """Returns the cause and the fix if this backend cannot enforce the hosts in `network`."""
    if not isinstance(tool_env.network, tuple) or uses_bubblewrap(tool_env):
        return None
    cause = "`network` lists hosts, and only the bubblewrap sandbox can keep a command to them."
    fix = "Write `sandbox: auto`."
    if tool_env.sandbox in ("auto", "bubblewrap"):
        fix = str(why_unavailable(tool_env.settings))
    return f"{cause} {fix} Or allow every host with `network: true`."


def uses_bubblewrap(tool_env: ToolEnvironment) -> bool:
    """Whether the model's commands run in bubblewrap."""
    return tool_env.sandbox in named.LOCAL and _has_bubblewrap(tool_env)


def _has_bubblewrap(tool_env: ToolEnvironment) -> bool:
    return tool_env.sandbox != "none" and why_unavailable(tool_env.settings) is None


def environment(tool_env: ToolEnvironment) -> dict[str, str]:
    """Returns a model's command's variables, sandboxed or not.

    They come from a fixed list, which has no credential.
    """
    settings = tool_env.settings
    passed = {n: value for n, value in settings.variables().items() if _PASSED_ON.fullmatch(n)}
    passed |= outbound.variables(settings) | mirrors.variables(settings)
    passed["HOME"] = str(git.user_home(settings.environ))
    passed["PATH"] = _search_path(tool_env)
    if _has_bubblewrap(tool_env):
        # The user's own git config is hidden, because it can hold tokens.
        values = git.configuration(settings.environ, _repository(tool_env) or root(tool_env)).values
        kept = [name for name in _GIT_SETTINGS if name in values]
        passed |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_COUNT": str(len(kept))}
        for index, name in enumerate(kept):
            passed |= {f"GIT_CONFIG_KEY_{index}": name, f"GIT_CONFIG_VALUE_{index}": values[name]}
    return passed | UNATTENDED


def writable_folders(tool_env: ToolEnvironment) -> list[Path]:
    """Returns the folders that a command may write in, the workspace first."""
    return [
        root(tool_env),
        *([tool_env.worktree.git_dir] if tool_env.worktree else _linked_git_dir(tool_env)),
    ]


def confine(
    tool_env: ToolEnvironment, argv: Sequence[str], read_only: Iterable[Path] | None
) -> tuple[list[str], set[Path]]:
    """Returns the sandboxed command line, and the workspace paths that it hides or protects.

    `read_only` holds resolved paths that the command must not change. With None it can change
    nothing in the workspace by itself, and needs the supervisor. Run it with `SandboxRun`, which
    adds the listed hosts and the limits.
    """
    top, home, writable = root(tool_env), tool_env.settings.folder(), writable_folders(tool_env)
    private = visible_paths.private_folders(tool_env)
    plan = dict.fromkeys((*visible_paths.other_data(), *private), MountAccess.NONE)
    tmp = scratch.folder(tool_env, is_supervised=read_only is None)
    temporary = {real(scratch.MOUNT_POINT): tmp, scratch.SHARED_MEMORY: scratch.shared_memory(tmp)}
    plan |= dict.fromkeys(temporary, MountAccess.TEMPORARY)
    plan |= dict.fromkeys(writable, MountAccess.WRITE)
    plan[home] = MountAccess.NONE
    if worktree := tool_env.worktree:
        plan.setdefault(worktree.top, MountAccess.READ)
        if read_only is not None:  # Only the supervisor can tell the run's branch from the rest.
            plan[worktree.git_dir] = MountAccess.READ
    secrets = set(visible_paths.secrets(tool_env))
    _hide(plan, secrets)

    links = []
    for path in sorted(
        {*visible_paths.needed(tool_env, _search_path(tool_env)), *_context(tool_env)}
    ):
        if not os.path.exists(path):
            continue
        target = real(path)
        if target == path and access_at(plan, path) in VISIBLE and path not in secrets:
            continue
        too_much = lies_in(target, home) or any(lies_in(folder, target) for folder in private)
        if too_much or visible_paths.in_reach(tool_env, path):
            continue
        if access_at(plan, target) not in VISIBLE:
            plan[target] = MountAccess.READ
        if target != path:
            links.append((path, target))
        secrets.discard(target)
    if bundle := outbound.variables(tool_env.settings).get("SSL_CERT_FILE"):
        plan[Path(bundle)] = MountAccess.READ  # This file in the home holds only certificates.
    for path in visible_paths.readable(tool_env):
        is_perdures = path.is_relative_to(home) or path in temporary
        if access_at(plan, path) not in VISIBLE and not is_perdures:
            plan[path] = MountAccess.READ
    for folder in sorted(tool_env.skill_folders(tool_env)):
        is_hidden = os.path.exists(folder) and access_at(plan, folder) not in VISIBLE
        if is_hidden and not any(other.is_relative_to(folder) for other in private):
            plan.setdefault(folder, MountAccess.READ)
    # A secret may lie in a folder that has just been made visible.
    _hide(plan, {*secrets, *visible_paths.sockets(tool_env)})

    for path in sorted(read_only or ()):
        if access_at(plan, path) is MountAccess.WRITE and (
            os.path.exists(path) or git.is_hooks_folder(path)
        ):
            plan[path] = MountAccess.READ

    inside = (path for path in plan if any(folder in parents(path) for folder in writable))
    hidden = {path for path in inside if plan[path] is not MountAccess.WRITE}
    if read_only is None:
        plan |= dict.fromkeys(writable, MountAccess.READ)
    for mount_point, folder in temporary.items():
        scratch.clear_mount_points(folder, seal_ways_through(mount_point, plan, links))

    network = ["--share-net"] if tool_env.network is True else []
    mounts = [*options(plan, links, temporary), "--remount-ro", "/dev"]
    for path, copy in sorted(tool_env.file_access.masked_copies.items()):
        if access_at(plan, path) in VISIBLE:
            mounts += ["--ro-bind", str(copy), str(path)]
    caches = scratch.cache_variables(tool_env, tmp).items()
    mounts += [word for name, path in caches for word in ("--setenv", name, path)]
    words = [*_ISOLATION, *network, *_SYSTEM, *mounts, "--chdir", str(top), "--", *argv]
    is_scoped = tool_env.network is True and scoped_exec.is_supported()
    scoping = [sys.executable, "-I", "-S", scoped_exec.__file__] if is_scoped else []
    return [*scoping, program(tool_env.settings), *words], hidden


def _hide(plan: Plan, secrets: set[Path]) -> None:
    for path in sorted(secrets):
        if access_at(plan, path) in VISIBLE and os.path.exists(path):
            plan.setdefault(path, MountAccess.NONE)


def _context(tool_env: ToolEnvironment) -> list[Path]:
    """Returns the paths outside the workspace that the job needs, such as its repository."""
    found = [tool_env.workspace, *(tool_env.workspace / file for file in tool_env.protected)]
    repository = _repository(tool_env)
    if repository and repository != root(tool_env):
        found += [repository, git.common_dir(git.git_dir(repository))]
    # Git would otherwise add the files that the user ignores everywhere.
    values = git.configuration(tool_env.settings.environ, repository or root(tool_env)).values
    if excludes := values.get("core.excludesfile"):
        found.append(root(tool_env) / git.expand(tool_env.settings.environ, excludes))
    return found


def _repository(tool_env: ToolEnvironment) -> Path | None:
    """Returns the repository that the workspace lies in, unless that is the user's whole home."""
    top, private = root(tool_env), visible_paths.private_folders(tool_env)
    return next(
        (tree for tree in git.work_trees(top)[:1] if tree == top or tree not in private), None
    )


def _linked_git_dir(tool_env: ToolEnvironment) -> list[Path]:
    """Returns the repository that the workspace commits into, if it is a linked worktree.

    The model could have written the `.git` file, so the repository must point back at it.
    """
    top = root(tool_env)
    directory = git.git_dir(top)
    if directory.is_relative_to(top) or git.pointed_at(directory / "gitdir") != top / ".git":
        return []
    return [git.common_dir(directory)]


def _search_path(tool_env: ToolEnvironment) -> str:
    return tool_env.search_path or tool_env.settings.environ.get("PATH") or os.defpath


def program(settings: Settings) -> str:
    """Returns the path of `bwrap`, or the empty string if it is not installed."""
    return shutil.which("bwrap", path=settings.environ.get("PATH", os.defpath)) or ""


def bare_argv(bwrap: str, argv: Sequence[str]) -> list[str]:
    """Returns the command line for `argv` in a sandbox that shows the whole machine read-only."""
    return [bwrap, *_ISOLATION, *_SYSTEM, *argv]
