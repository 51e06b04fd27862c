"""Names this host: a disk with one home and its workspaces, which containers may share."""

import re
import socket
from pathlib import Path

from perdure.config.settings import Settings
from perdure.core import disk
from perdure.core.errors import UsageError
from perdure.core.ids import random_id

FILE = "host"

_NAME = re.compile(r"[a-z0-9][a-z0-9-]{0,63}")


def own(settings: Settings) -> str:
    """The name in the home's `host` file, which is made on first use."""
    file = settings.home / FILE
    name = settings.text_of(file).strip() or _create_name(settings, file)
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"{name[:80]!r}, in {file}, cannot be a host's name.",
            "Write up to 64 lower-case letters, digits and hyphens there.",
        )
    return name


def _create_name(settings: Settings, file: Path) -> str:
    from filelock import FileLock

    with FileLock(settings.folder() / "host.lock", mode=0o600):
        if not settings.text_of(file).strip():
            machine = re.match(r"[a-z0-9][a-z0-9-]{0,39}", socket.gethostname().lower())
            # Two homes on one machine, or on two that are named alike, are two hosts.
            name = f"{machine[0] if machine else 'host'}-{random_id()[:6]}"
            disk.write(file, f"{name}\n".encode(), mode=None)
    return settings.text_of(file).strip()
