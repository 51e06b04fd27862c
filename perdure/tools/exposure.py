"""Which parts of the machine a sandboxed command must not see, and which it needs all the same."""

# Path's own tests raise where access is denied.
# ruff: noqa: PTH110, PTH112

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from perdure.tools import git, scratch
from perdure.tools.base import Place
from perdure.tools.disk import real
from perdure.tools.workspace import root

_PRIVATE_FOLDERS = ("/tmp", "/var/tmp", "/run", "/var/run", "/home", "/root")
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
"""Under the user's home. A launcher on PATH leads into one of these."""

_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
_MARKS_OF_A_PREFIX = ("conda-meta", "Cellar", "pyvenv.cfg", "pkg/tool")
_NAME_SERVICE = ("/etc/resolv.conf", "/run/systemd/resolve", "/run/nscd")


def private_folders(place: Place) -> list[Path]:
    """Each is replaced by an empty folder."""
    folders = map(real, (git.user_home(place.settings.environ), *map(Path, _PRIVATE_FOLDERS)))
    return [f for f in dict.fromkeys(folders) if f != f.parent and os.path.isdir(f)]


def secrets(place: Place) -> list[Path]:
    """Hidden wherever they are, in the workspace too."""
    settings = place.settings
    found = [settings.home / ".env", *map(Path, _SYSTEM_SECRETS)]
    for name in _VARIABLES_THAT_NAME_SECRETS:
        value = (settings.environ.get(name) or "").removeprefix("unix://")
        found += [Path(path) for path in value.split(":") if path.startswith("/")]
    if root(place) == real(git.user_home(settings.environ)):
        # No list of credential files is complete, and the shell's start-up files are there too.
        shown = {root(place) / ".git", *place.file_access.approved}
        found += [path for path in root(place).glob(".*") if path not in shown]
    return [path for path in map(real, found) if not root(place).is_relative_to(path)]


def needed(place: Place, search_path: str) -> list[Path]:
    """Shown read-only, if they lie in something hidden."""
    home, private = git.user_home(place.settings.environ), private_folders(place)
    found = [home / name for name in _TOOLCHAINS]
    found += scratch.owners_downloads(place).values()
    found.append(git.user_folder(place.settings.environ) / "ignore")
    for folder in map(Path, search_path.split(os.pathsep)):
        is_hidden = any(map(folder.is_relative_to, (home, *private)))
        is_venv = folder.is_absolute() and os.path.exists(folder.parent / "pyvenv.cfg")
        # The model can turn a folder in the workspace into a link to whatever it wants to see.
        if (is_hidden or is_venv) and not in_reach(place, folder):
            programs = set(_links_in(folder))
            found += [program for program in programs if program.parent.name != "bin"]
            for other in {folder, *(p.parent for p in programs if p.parent.name == "bin")}:
                found += _installation(other)
    if place.network is True:
        found += map(Path, _NAME_SERVICE)
    return found


def in_reach(place: Place, path: Path) -> bool:
    """Whether a command could change where `path` leads."""
    top = root(place)
    if top == real(git.user_home(place.settings.environ)) and path.is_relative_to(top):
        first = "".join(path.relative_to(top).parts[:1])
        if first.startswith(".") and real(path).is_relative_to(top / first):
            return False  # It stays within one dot folder, which is hidden or read-only.
    return any(real(folder).is_relative_to(top) for folder in path.parents)


def _installation(folder: Path) -> Iterator[Path]:
    # Not simply the parent: beside ~/.cargo/bin lies a token, and above ~/bin lies everything.
    yield folder
    if folder.name == "shims" and os.path.isdir(folder.parent / "versions"):
        yield folder.parent
    if folder.name == "bin":
        yield from (folder.parent / name for name in _BESIDE_BIN)
        if any(os.path.exists(folder.parent / mark) for mark in _MARKS_OF_A_PREFIX):
            yield folder.parent


def _links_in(folder: Path) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink() and entry.is_file() and os.access(entry, os.X_OK):
                yield real(Path(entry.path))
