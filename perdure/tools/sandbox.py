"""Confines the commands that a model wrote, with bubblewrap. Everything here blocks briefly."""

# Path's own tests raise where access is denied.
# ruff: noqa: PTH110

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from perdure.core import outbound
from perdure.core.settings import Settings
from perdure.tools import exposure, git, scratch
from perdure.tools.backends import named
from perdure.tools.backends.base import UNATTENDED
from perdure.tools.base import Place, ToolError
from perdure.tools.disk import real
from perdure.tools.mounts import (
    VISIBLE,
    Access,
    Plan,
    access_at,
    options,
    seal_ways_through,
)
from perdure.tools.network import mirrors, scoped_exec
from perdure.tools.workspace import root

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
    """None if bubblewrap works here. Otherwise a sentence with the cause, and one with the fix."""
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


def is_sandboxed(place: Place) -> bool:
    """Whether the model's commands are confined, by whichever backend. Raises ToolError."""
    backend = named.backend(place)
    return backend.confined if backend else _has_bubblewrap(place)


def require(place: Place) -> None:
    """Raises ToolError if the contract insists on a sandbox that this machine lacks."""
    if place.sandbox not in ("auto", "none"):
        backend = named.backend(place)
        if problem := backend.unavailable() if backend else why_unavailable(place.settings):
            raise ToolError(f"The contract says `sandbox: {place.sandbox}`. {problem}")
    if problem := why_no_host_filter(place):
        raise ToolError(problem)


def why_no_host_filter(place: Place) -> str | None:
    """If `network` lists hosts that this backend cannot hold a command to: the cause and fix."""
    if not isinstance(place.network, tuple) or uses_bubblewrap(place):
        return None
    cause = "`network` lists hosts, and only the bubblewrap sandbox can keep a command to them."
    fix = "Write `sandbox: auto`."
    if place.sandbox in ("auto", "bubblewrap"):
        fix = str(why_unavailable(place.settings))
    return f"{cause} {fix} Or allow every host with `network: true`."


def uses_bubblewrap(place: Place) -> bool:
    """For the model's commands."""
    return place.sandbox in named.LOCAL and _has_bubblewrap(place)


def _has_bubblewrap(place: Place) -> bool:
    return place.sandbox != "none" and why_unavailable(place.settings) is None


def environment(place: Place) -> dict[str, str]:
    """What a model's command gets, with a sandbox or without: a fixed list, and no credential."""
    settings = place.settings
    passed = {n: value for n, value in settings.variables().items() if _PASSED_ON.fullmatch(n)}
    passed |= outbound.variables(settings) | mirrors.variables(settings)
    passed["HOME"] = str(git.user_home(settings.environ))
    passed["PATH"] = _search_path(place)
    if _has_bubblewrap(place):
        # The user's own git config is hidden, because it can hold tokens.
        values = git.configuration(settings.environ, _repository(place) or root(place)).values
        kept = [name for name in _GIT_SETTINGS if name in values]
        passed |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_COUNT": str(len(kept))}
        for index, name in enumerate(kept):
            passed |= {f"GIT_CONFIG_KEY_{index}": name, f"GIT_CONFIG_VALUE_{index}": values[name]}
    return passed | UNATTENDED


def writable_folders(place: Place) -> list[Path]:
    """The workspace first."""
    return [root(place), *([place.worktree.git_dir] if place.worktree else _linked_git_dir(place))]


def confine(
    place: Place, argv: Sequence[str], read_only: Iterable[Path] | None
) -> tuple[list[str], set[Path]]:
    """`argv` in the sandbox, and the paths in the workspace that it hides or protects.

    `read_only` holds resolved paths that it must not change. With None it can change nothing in the
    workspace by itself, and needs the supervisor. Run it with `SandboxRun`, which adds the listed
    hosts and the limits.
    """
    top, home, writable = root(place), place.settings.folder(), writable_folders(place)
    private = exposure.private_folders(place)
    plan = dict.fromkeys((*exposure.other_data(), *private), Access.NONE)
    tmp = scratch.folder(place, is_supervised=read_only is None)
    temporary = {real(scratch.MOUNT_POINT): tmp, scratch.SHARED_MEMORY: scratch.shared_memory(tmp)}
    plan |= dict.fromkeys(temporary, Access.TEMPORARY)
    plan |= dict.fromkeys(writable, Access.WRITE)
    plan[home] = Access.NONE
    if worktree := place.worktree:
        plan.setdefault(worktree.top, Access.READ)
        if read_only is not None:  # Only the supervisor can tell the run's branch from the rest.
            plan[worktree.git_dir] = Access.READ
    secrets = set(exposure.secrets(place))
    _hide(plan, secrets)

    links = []
    for path in sorted({*exposure.needed(place, _search_path(place)), *_context(place)}):
        if not os.path.exists(path):
            continue
        target = real(path)
        if target == path and access_at(plan, path) in VISIBLE and path not in secrets:
            continue
        too_much = target.is_relative_to(home) or any(f.is_relative_to(target) for f in private)
        if too_much or exposure.in_reach(place, path):
            continue
        if access_at(plan, target) not in VISIBLE:
            plan[target] = Access.READ
        if target != path:
            links.append((path, target))
        secrets.discard(target)
    if bundle := outbound.variables(place.settings).get("SSL_CERT_FILE"):
        plan[Path(bundle)] = Access.READ  # It lies in the home, and holds only certificates.
    for path in exposure.readable(place):
        is_perdures = path.is_relative_to(home) or path in temporary
        if access_at(plan, path) not in VISIBLE and not is_perdures:
            plan[path] = Access.READ
    for folder in sorted(place.skill_folders(place)):
        is_hidden = os.path.exists(folder) and access_at(plan, folder) not in VISIBLE
        if is_hidden and not any(other.is_relative_to(folder) for other in private):
            plan.setdefault(folder, Access.READ)
    _hide(plan, {*secrets, *exposure.sockets(place)})  # One may lie in what has just been shown.

    for path in sorted(read_only or ()):
        if access_at(plan, path) is Access.WRITE and (
            os.path.exists(path) or git.is_hooks_folder(path)
        ):
            plan[path] = Access.READ

    inside = (path for path in plan if any(folder in path.parents for folder in writable))
    hidden = {path for path in inside if plan[path] is not Access.WRITE}
    if read_only is None:
        plan |= dict.fromkeys(writable, Access.READ)
    for mount_point, folder in temporary.items():
        scratch.clear_mount_points(folder, seal_ways_through(mount_point, plan, links))

    network = ["--share-net"] if place.network is True else []
    mounts = [*options(plan, links, temporary), "--remount-ro", "/dev"]
    for path, copy in sorted(place.file_access.masked_copies.items()):
        if access_at(plan, path) in VISIBLE:
            mounts += ["--ro-bind", str(copy), str(path)]
    caches = scratch.cache_variables(place, tmp).items()
    mounts += [word for name, path in caches for word in ("--setenv", name, path)]
    words = [*_ISOLATION, *network, *_SYSTEM, *mounts, "--chdir", str(top), "--", *argv]
    is_scoped = place.network is True and scoped_exec.is_supported()
    scoping = [sys.executable, "-I", "-S", scoped_exec.__file__] if is_scoped else []
    return [*scoping, program(place.settings), *words], hidden


def _hide(plan: Plan, secrets: set[Path]) -> None:
    for path in sorted(secrets):
        if os.path.exists(path) and access_at(plan, path) in VISIBLE:
            plan.setdefault(path, Access.NONE)


def _context(place: Place) -> list[Path]:
    """What lies outside the workspace and belongs to the job."""
    found = [place.workspace, *(place.workspace / file for file in place.protected)]
    repository = _repository(place)
    if repository and repository != root(place):
        found += [repository, git.common_dir(git.git_dir(repository))]
    # Git would otherwise add the files that the user ignores everywhere.
    values = git.configuration(place.settings.environ, repository or root(place)).values
    if excludes := values.get("core.excludesfile"):
        found.append(root(place) / git.expand(place.settings.environ, excludes))
    return found


def _repository(place: Place) -> Path | None:
    """The one that the workspace lies in, unless that is the user's whole home."""
    top, private = root(place), exposure.private_folders(place)
    return next(
        (tree for tree in git.work_trees(top)[:1] if tree == top or tree not in private), None
    )


def _linked_git_dir(place: Place) -> list[Path]:
    """A linked worktree commits into a repository elsewhere.

    The model could have written the `.git` file, so the repository must point back at it.
    """
    top = root(place)
    directory = git.git_dir(top)
    if directory.is_relative_to(top) or git.pointed_at(directory / "gitdir") != top / ".git":
        return []
    return [git.common_dir(directory)]


def _search_path(place: Place) -> str:
    return place.search_path or place.settings.environ.get("PATH") or os.defpath


def program(settings: Settings) -> str:
    """Empty if bubblewrap is not installed."""
    return shutil.which("bwrap", path=settings.environ.get("PATH", os.defpath)) or ""


def bare_argv(bwrap: str, argv: Sequence[str]) -> list[str]:
    """`argv` in a sandbox that shows the whole machine read-only."""
    return [bwrap, *_ISOLATION, *_SYSTEM, *argv]
