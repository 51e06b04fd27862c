"""Which parts of the machine a sandboxed command must not see, and which it needs all the same."""

# os.path is used, because the tests of pathlib raise where access is denied.
# ruff: noqa: PTH110, PTH112

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from perdure.config import outbound
from perdure.core.disk import real
from perdure.tools.base import ToolEnvironment
from perdure.tools.files.workspace_paths import root
from perdure.tools.sandbox import scratch
from perdure.tools.sandbox.mounts import lies_in
from perdure.tools.workspace import git

_PRIVATE_FOLDERS = ("/tmp", "/var/tmp", "/run", "/var/run", "/home", "/root")
_SYSTEM_FOLDER = re.compile(r"usr|s?bin|lib(x?32|64)?|etc|opt|nix|gnu|snap|sys|proc|dev")
"""The system folders at the top of the file system. Everything else there is hidden."""
_SYSTEM_DATA = (
    *("/var/lib/dpkg", "/var/lib/rpm", "/var/lib/alternatives", "/var/lib/ca-certificates"),
    *(
        "/var/lib/texmf",
        "/var/lib/ghc",
        "/var/lib/gems",
        "/var/lib/ghostscript",
        "/var/lib/xml-core",
    ),
    *("/var/lib/aspell", "/var/lib/dictionaries-common", "/var/lib/libreoffice"),
    *("/var/cache/fontconfig", "/var/cache/man", "/ms-playwright"),
)
"""Data folders that installed programs read."""
_VARIABLES_THAT_NAME_TOOLS = (
    *("JAVA_HOME", "GOROOT", "CONDA_PREFIX", "PYENV_ROOT", "NVM_DIR", "RUSTUP_HOME", "VOLTA_HOME"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "PIP_CERT", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
_MISSING = re.compile(
    r"(?<![\w.~/-])(/[\w.-]+)(?=/|['\":]).*(?:No such file|ENOENT)"
    r"|(?:No such file|ENOENT).*?['\" ](/[\w.-]+)"
)
_RESCAN_SECONDS = 60
_SYSTEM_SECRETS = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssl/private"),
    *(f"/etc/ssh/ssh_host_{kind}_key" for kind in ("rsa", "ecdsa", "ed25519")),
)
_VARIABLES_THAT_NAME_SECRETS = (
    *("SSH_AUTH_SOCK", "DOCKER_HOST", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "GNUPGHOME"),
    *("KUBECONFIG", "AWS_SHARED_CREDENTIALS_FILE", "GOOGLE_APPLICATION_CREDENTIALS"),
    *("TEMPORAL_TLS_CLIENT_KEY_PATH", "TEMPORAL_CONFIG_FILE"),
)
_TOOLCHAINS = (
    *(".pyenv", ".nvm", ".rustup", ".rbenv", ".asdf", ".tool-versions", ".volta", ".sdkman"),
    ".local/pipx",
    *(f".local/share/{name}" for name in ("uv/python", "uv/tools", "pipx", "mise", "fnm")),
)
"""Toolchains under the user's home. A launcher on PATH leads into one of these."""

_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_PREFIX_ENTRIES = ("conda-meta", "Cellar", "pyvenv.cfg", "pkg/tool")
_NAME_SERVICE = ("/etc/resolv.conf", "/run/systemd/resolve", "/run/nscd")


def private_folders(tool_env: ToolEnvironment) -> list[Path]:
    """Returns the home and temporary folders, which the sandbox replaces with empty ones."""
    folders = map(real, (git.user_home(tool_env.settings.environ), *map(Path, _PRIVATE_FOLDERS)))
    return [f for f in dict.fromkeys(folders) if f != f.parent and os.path.isdir(f)]


def other_data() -> list[Path]:
    """Returns the entries at the top of the file system that are not the system's.

    They are hidden.
    """
    with os.scandir("/") as entries:
        names = [
            e.name for e in entries if not (e.is_symlink() or _SYSTEM_FOLDER.fullmatch(e.name))
        ]
    return [Path("/", name) for name in names]


def hidden_folder_in(tool_env: ToolEnvironment, output: str) -> Path | None:
    """Returns a folder of `other_data` if a command's output says that a file in it is missing."""
    hidden = {*other_data()} - {real(scratch.MOUNT_POINT), *root(tool_env).parents, root(tool_env)}
    lines = [line[:500] for line in output[-4000:].splitlines()]
    named = (Path(found[1] or found[2]) for found in map(_MISSING.search, lines) if found)
    return next((path for path in named if path in hidden), None)


def sockets(tool_env: ToolEnvironment) -> list[Path]:
    """Returns the Unix sockets of outside programs.

    A read-only mount would not stop a connection.
    """
    lines = Path("/proc/net/unix").read_bytes().splitlines()
    names = {os.fsdecode(b"/" + line.partition(b" /")[2]) for line in lines if b" /" in line}
    found = [real(Path(name)) for name in names if not name.startswith("/run/")]
    # With the host's network, the list has the sockets of the run's own commands too.
    kept = (root(tool_env),) if tool_env.network is True else ()
    return [p for p in found if not any(map(p.is_relative_to, kept)) and _is_socket(p)]


def _is_socket(path: Path) -> bool:
    with suppress(OSError):
        return stat.S_ISSOCK(path.lstat().st_mode)
    return False


@lru_cache(maxsize=1)
def _restricted_settings(_period: float) -> list[Path]:
    """Returns what this user can read in /etc, and others cannot.

    Under root, that is every key there.
    """
    found, folders = [], ["/etc"]
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                mode = 0o777 if entry.is_symlink() else entry.stat().st_mode
                if not mode & (stat.S_IXOTH if stat.S_ISDIR(mode) else stat.S_IROTH):
                    found += [Path(entry.path)] if os.access(entry, os.R_OK) else []
                elif stat.S_ISDIR(mode):
                    folders.append(entry.path)
    return found


def readable(tool_env: ToolEnvironment) -> list[Path]:
    """Returns the paths that the user has chosen to show with `sandbox.readable`."""
    environ = tool_env.settings.environ
    paths = (git.expand(environ, path) for path in tool_env.settings.config().sandbox.readable)
    return [real(path) for path in paths if os.path.exists(path) and not in_reach(tool_env, path)]


def secrets(tool_env: ToolEnvironment) -> list[Path]:
    """Returns the secret files that are hidden wherever they are, in the workspace too."""
    settings, top = tool_env.settings, root(tool_env)
    found = [settings.home / ".env", *map(Path, _SYSTEM_SECRETS)]
    found += _restricted_settings(time.monotonic() // _RESCAN_SECONDS)
    for name in _VARIABLES_THAT_NAME_SECRETS:
        value = (settings.environ.get(name) or "").removeprefix("unix://")
        found += [Path(path) for path in value.split(":") if path.startswith("/")]
    if top == real(git.user_home(settings.environ)):
        # No list of credential files is complete, and the shell's start-up files are there too.
        shown = {top / ".git", *tool_env.file_access.approved}
        found += [path for path in top.glob(".*") if path not in shown]
    return [path for path in map(real, {*found}) if not lies_in(top, path)]


def needed(tool_env: ToolEnvironment, search_path: str) -> list[Path]:
    """Returns the paths that programs need.

    They are shown read-only if they lie in a hidden folder.
    """
    home, private = git.user_home(tool_env.settings.environ), private_folders(tool_env)
    found = [home / name for name in _TOOLCHAINS]
    found += map(Path, _SYSTEM_DATA)
    variables = tool_env.settings.variables() | outbound.variables(tool_env.settings)
    named = (variables.get(name, "") for name in _VARIABLES_THAT_NAME_TOOLS)
    found += [Path(path) for path in named if path.startswith("/")]
    hidden = tuple(f"{folder}/" for folder in (home, *private, *other_data()))
    found += _linked_from_system(hidden, period := time.monotonic() // _RESCAN_SECONDS)
    found += scratch.owners_downloads(tool_env).values()
    found.append(git.user_folder(tool_env.settings.environ) / "ignore")
    for folder in map(Path, search_path.split(os.pathsep)):
        is_hidden = f"{folder}/".startswith(hidden)
        is_venv = folder.is_absolute() and os.path.exists(folder.parent / "pyvenv.cfg")
        # The model can turn a folder in the workspace into a link to whatever it wants to see.
        if (is_hidden or is_venv) and not in_reach(tool_env, folder):
            found += _installation(folder)
            with suppress(OSError):
                found += _linked_from(folder, folder.stat().st_ctime_ns, period)
    if tool_env.network is True:
        found += map(Path, _NAME_SERVICE)
    return found


def in_reach(tool_env: ToolEnvironment, path: Path) -> bool:
    """Whether a command could change where `path` leads."""
    top = root(tool_env)
    if lies_in(path, top) and top == real(git.user_home(tool_env.settings.environ)):
        first = "".join(path.relative_to(top).parts[:1])
        if first.startswith(".") and real(path).is_relative_to(top / first):
            return False  # The path stays within one dot folder, which is hidden or read-only.
    has_links = real(path.parent) != path.parent
    folders = map(real, path.parents) if has_links else path.parents[:1]
    return any(lies_in(folder, top) for folder in folders)


@lru_cache(maxsize=8)
def _linked_from_system(hidden: tuple[str, ...], _period: float) -> list[Path]:
    """Returns the hidden installations that symlinks in /usr/local/bin lead to."""
    programs = _links_in(Path("/usr/local/bin"))
    return [*_installations_of({each for each in programs if str(each).startswith(hidden)})]


@lru_cache(maxsize=64)
def _linked_from(folder: Path, _changed: int, _period: float) -> list[Path]:
    """Returns the installations that the symlinks in a folder on PATH lead to."""
    return [*{*_installations_of({*_links_in(folder)})}]


def _installations_of(programs: set[Path]) -> Iterator[Path]:
    yield from (program for program in programs if program.parent.name != "bin")
    for folder in {program.parent for program in programs if program.parent.name == "bin"}:
        yield from _installation(folder)


def _installation(folder: Path) -> Iterator[Path]:
    # The parent is not always shown: ~/.cargo holds a token, and the parent of ~/bin is the home.
    yield folder
    if folder.name == "shims" and os.path.isdir(folder.parent / "versions"):
        yield folder.parent
    if folder.name == "bin":
        yield from (folder.parent / name for name in _BESIDE_BIN)
        if any(os.path.exists(folder.parent / entry_name) for entry_name in _PREFIX_ENTRIES):
            yield folder.parent


def _links_in(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and entry.is_file() and os.access(entry, os.X_OK):
                yield real(Path(entry.path))
