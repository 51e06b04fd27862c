"""What the service manager runs: starts the service, and again if the supervisor dies or hangs.

The supervisor cannot be the manager's own process, because any command may replace it.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from perdure.service.supervisor import logs
from perdure.service.supervisor.state import ServiceFolder

_TICK = 1.0
_PAUSE_AFTER_FAILURE = 30.0


def record_intended_stop(folder: ServiceFolder) -> None:
    """Records that the current supervisor is being stopped on purpose.

    The next is watched again.
    """
    with suppress(OSError):  # a full disk must not keep anyone from stopping the service
        _note(folder).write_text(repr(folder.read_state().supervisor))


def watch(folder: ServiceFolder) -> None:
    """Restarts the service whenever it dies.

    Returns once the home is deleted, so as not to recreate it.
    """
    _note(folder).unlink(missing_ok=True)
    while folder.home.is_dir():
        failed = _is_wanted(folder) and not _perdure("up", folder)
        time.sleep(_PAUSE_AFTER_FAILURE if failed else _TICK)


def _is_wanted(folder: ServiceFolder) -> bool:
    state = folder.read_state()
    if state.supervised() and not folder.frozen_supervisor():
        return False
    try:
        return _note(folder).read_text() != repr(state.supervisor)
    except FileNotFoundError:
        return True


def _note(folder: ServiceFolder) -> Path:
    return folder.path / "left-down"


def _perdure(command: str, folder: ServiceFolder) -> bool:
    """Runs a `perdure` command in a new process, so that it uses the code that is installed now."""
    folder.create()
    logs.rotate(folder.log("supervisor"))
    with folder.log("supervisor").open("ab") as log:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "perdure", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
        )
    return done.returncode == 0


if __name__ == "__main__":
    _folder = ServiceFolder(Path(os.environ["PERDURE_HOME"]))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        watch(_folder)
    except KeyboardInterrupt:
        if _folder.home.is_dir():
            _perdure("down", _folder)
