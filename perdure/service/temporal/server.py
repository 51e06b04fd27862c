"""The pinned Temporal program, and how it is run."""

from __future__ import annotations

import asyncio
import os
import random
import re
import shutil
import socket
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.core.errors import PerdureError
from perdure.relay import LOOPBACK
from perdure.service import conda
from perdure.service.supervisor.state import Ports, ServiceFolder

if TYPE_CHECKING:
    from perdure.config.settings import Settings

PACKAGE = "temporalio-cli ==1.7.0"
"""The version is pinned, because a database file may not open under another one."""

_TUNING = (
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    # Deleting a session rewrites the file from outside, and the server is to wait for that.
    "--sqlite-pragma=busy_timeout=30000",
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=10000",
    # The default allows for clocks that differ between hosts, and no timer fires in under 1 s.
    '--dynamic-config-value=history.timerProcessorMaxTimeShift="100ms"',
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    # A history cannot be deleted until its last tasks are acknowledged, by default after 30 s.
    '--dynamic-config-value=history.transferProcessorUpdateAckInterval="1s"',
    '--dynamic-config-value=history.visibilityProcessorUpdateAckInterval="1s"',
    "--dynamic-config-value=frontend.enableServerVersionCheck=false",
)

_RELAY = "relay 1"
"""Increase this when a change to `perdure.relay` must replace the servers that are running."""

BUILD = " ".join((PACKAGE, _RELAY, *_TUNING))

_PASSED_ON = re.compile(r"PATH|HOME|TMPDIR|LD_LIBRARY_PATH|PYTHON(PATH|HOME|USERBASE)")

# These are below the ephemeral ports, so that no outgoing connection takes ours while the server is
# down.
_PORTS = range(20_000, 32_000)

# How an HTTP/2 connection begins: the preface, and a SETTINGS frame with nothing in it.
_HTTP2_OPENING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


async def program(settings: Settings, on_progress: conda.OnProgress | None = None) -> Path:
    """The `temporal` program, fetched if this machine does not have it yet."""
    if chosen := settings.get("PERDURE_TEMPORAL_BIN"):
        if found := shutil.which(Path(chosen).expanduser()) or shutil.which(chosen):
            return Path(found).absolute()
        raise PerdureError(
            f"PERDURE_TEMPORAL_BIN is {chosen}, which is not a program that can be run.",
            "Point it at the `temporal` program, or unset it and Perdure fetches one.",
        )
    try:
        prefix = await conda.install(PACKAGE, conda.cache_folder(settings), on_progress)
    except PerdureError as error:
        others = "Or set PERDURE_TEMPORAL_BIN to a `temporal` program, or TEMPORAL_ADDRESS."
        raise PerdureError(error.cause, f"{error.fix} {others}") from error
    return prefix / "bin" / "temporal"


def command(temporal: Path, folder: ServiceFolder, ports: Ports) -> list[str]:
    """The server's command line, to be run in `folder.path`.

    The database's path is relative, because it ends up in a URL, which `?` or `#` would break.
    """
    return [
        *(sys.executable, "-P", "-m", "perdure.relay", str(ports.grpc), str(ports.ui)),
        *(str(temporal), "server", "start-dev"),
        f"--db-filename={folder.database.name}",
        "--disable-config-file",
        *_TUNING,
    ]


def environment() -> dict[str, str]:
    """The server's environment, without keys or the user's proxy, tracing and Temporal settings."""
    kept = {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)}
    return {**kept, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}


async def answers(ports: Ports, timeout: float) -> bool:
    """Whether the server sends a first byte. Connecting alone succeeds even if it is frozen."""
    try:
        async with asyncio.timeout(timeout):
            reader, writer = await asyncio.open_connection(LOOPBACK, ports.grpc)
            with closing(writer):
                writer.write(_HTTP2_OPENING)
                return bool(await reader.read(1))
    except OSError:
        return False


def choose_ports(remembered: Ports | None = None) -> Ports:
    """Keeps each remembered port that is still free, so that links and workers go on working."""
    old_grpc, old_ui = (remembered.grpc, remembered.ui) if remembered else (None, None)
    grpc = _free_port(old_grpc, but=old_ui)
    return Ports(grpc, _free_port(old_ui, but=grpc))


def discard_unusable_database(folder: ServiceFolder) -> None:
    """Deletes a database that is empty or only half created.

    The server creates its tables only if there is no file, and never finishes an interrupted try.
    """
    empty = not folder.database.exists() or folder.database.stat().st_size == 0
    if empty or folder.unfinished_database.exists():
        folder.unfinished_database.touch()
        for suffix in ("", "-wal", "-shm", "-journal"):
            Path(f"{folder.database}{suffix}").unlink(missing_ok=True)


def _free_port(wanted: int | None, but: int | None) -> int:
    for port in (wanted, *random.sample(_PORTS, 100)):
        if port and port != but and _is_free(port):
            return port
    raise OSError(f"no port on {LOOPBACK} can be opened")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        # Without this, the connections of a server that has just died keep its port for a minute.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True
