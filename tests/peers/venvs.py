"""Servers from PyPI, each in a virtual environment of its own in the cache."""

import socket
import subprocess
import sys
import venv
from contextlib import contextmanager

from filelock import FileLock

from perdure.config.settings import Settings
from perdure.service import conda
from tests.support.waiting import wait_for


def python_of(requirement):
    name = f"{requirement}-py{sys.version_info.major}.{sys.version_info.minor}"
    return conda.prefix_of(name, conda.cache_folder(Settings()) / "peers") / "bin" / "python"


def install(requirement):
    python = python_of(requirement)
    folder = python.parent.parent
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        # Written last, so that an install which was cut off is made again.
        if (whole := folder / "installed").exists() and python.exists():
            return
        venv.create(folder, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", python, "--disable-pip-version-check"]
        if subprocess.run([*pip, "install", "-qq", "--no-compile", requirement]).returncode:
            sys.exit(f"error: pip could not install {requirement}.")
        whole.touch()


@contextmanager
def serving(requirement, arguments, folder, port):
    """Runs that environment's Python until the block ends. It begins once the port is open."""
    python, log = python_of(requirement), folder / "output.log"
    assert python.exists(), "The tests download nothing. Run ./scripts/test peers."
    with log.open("ab") as output:
        process = subprocess.Popen(
            [python, "-I", *arguments], cwd=folder, stdout=output, stderr=output
        )

    def is_open():
        assert process.poll() is None, log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_for(is_open, timeout=120)
        yield
    finally:
        process.kill()
        process.wait()
