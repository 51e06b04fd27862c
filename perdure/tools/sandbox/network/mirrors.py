"""The package mirrors that the user has set up. Their config files are hidden in the sandbox."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from perdure.config.settings import Settings
from perdure.core import disk, hosts
from perdure.core.hosts import Host
from perdure.core.problems import BadValue
from perdure.tools.workspace import git

VARIABLES = {
    "pip": ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_TRUSTED_HOST"),
    "uv": ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL"),
    "npm": ("npm_config_registry", "NPM_CONFIG_REGISTRY"),
    "go": ("GOPROXY", "GOSUMDB", "GONOSUMDB", "GOPRIVATE"),
}

_PIP_FILES = ("{config}/pip/pip.conf", "{home}/.pip/pip.conf")
_IN_FILES = {
    "PIP_INDEX_URL": ("index[-_]url", _PIP_FILES),
    "PIP_EXTRA_INDEX_URL": ("extra[-_]index[-_]url", _PIP_FILES),
    "PIP_TRUSTED_HOST": ("trusted[-_]host", _PIP_FILES),
    "UV_DEFAULT_INDEX": ("index-url", ("{config}/uv/uv.toml",)),
    "npm_config_registry": ("registry", ("{home}/.npmrc",)),
    "GOPROXY": ("GOPROXY", ("{config}/go/env",)),
}
"""For each variable, the matching key in a config file, and the files to look in."""
_LARGEST_FILE = 100_000
_URL = re.compile(r"https?://[^\s,|'\"<>()]+")


def variables(settings: Settings) -> dict[str, str]:
    """Returns the mirror variables, except those that may hold a password or a token.

    This does brief blocking I/O.
    """
    environ, home = settings.variables(), git.user_home(settings.environ)
    found = {name: environ.get(name) for names in VARIABLES.values() for name in names}
    folders = {"home": home, "config": environ.get("XDG_CONFIG_HOME") or home / ".config"}
    for name, (key, files) in _IN_FILES.items():
        for file in files:
            if not (found[name] or found.get(name.upper())):
                text = disk.peek(Path(file.format(**folders)), _LARGEST_FILE)
                line = re.search(rf"(?m)^{key} *= *(.+)", text.decode(errors="replace"))
                found[name] = line[1].strip(" \r\"'") if line else None
    return {name: value for name, value in found.items() if value and _is_harmless(value)}


def _is_harmless(value: str) -> bool:
    return value.isprintable() and not {"@", "?"} & {*value}


def hosts_of(settings: Settings, *tools: str) -> list[Host]:
    found = variables(settings)
    names = (name for tool in tools or VARIABLES for name in VARIABLES[tool])
    return [host for name in names for host in hosts_in(found.get(name, ""))]


def hosts_in(text: str) -> Iterator[Host]:
    """Yields the host of each URL in the text."""
    for url in _URL.findall(text):
        with suppress(ValueError, BadValue):
            parts = urlsplit(url)
            if "*" not in (name := hosts.parse(parts.hostname or "*").name):
                yield Host(name, parts.port or (443 if parts.scheme == "https" else 80))
