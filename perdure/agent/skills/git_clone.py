"""Clones an untrusted git repository. This does blocking I/O, and raises UsageError."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from perdure.agent.skills import document
from perdure.agent.skills.library import contents
from perdure.config import outbound
from perdure.config.settings import Settings
from perdure.core.errors import UsageError

LARGEST_CLONE = 500_000_000
TIMEOUT_SECONDS = 300
"""How long a clone may take."""

_URL = re.compile(r"((https?|ssh|git|file)://|\w[\w.-]*@\w[\w.-]*:)[^\s-]\S*")
_USER = re.compile(r"(?<=://)[^/\s]*@")
_CLONE = ("git", "-c", f"core.hooksPath={os.devnull}", "clone", "--quiet", "--depth=1")
_OF_ANOTHER_REPOSITORY = re.compile(r"GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR)")
_UNATTENDED = {
    "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_LFS_SKIP_SMUDGE": "1",
}


def is_url(source: str) -> bool:
    return bool(_URL.fullmatch(source))


def without_credentials(text: str) -> str:
    return _USER.sub("", text)


@contextmanager
def cloned(settings: Settings, url: str) -> Iterator[Path]:
    """Clones the default branch into a temporary folder that is named after the repository."""
    name = document.as_name(re.split("[/:]", url.rstrip("/"))[-1].removesuffix(".git"))
    with tempfile.TemporaryDirectory(prefix="perdure-skills-") as scratch:
        folder = Path(scratch).resolve() / (name or "skill")
        if problem := _clone(settings, url, folder):
            cause = without_credentials(f"{url} cannot be cloned: {problem}")
            raise UsageError(
                settings.masker().text(cause),
                "Give the URL that `git clone` takes, or clone it yourself and install the folder.",
            )
        yield folder


def _clone(settings: Settings, url: str, folder: Path) -> str | None:
    """Runs the clone, and returns what went wrong, if anything."""
    passed = {k: v for k, v in settings.environ.items() if not _OF_ANOTHER_REPOSITORY.fullmatch(k)}
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                [*_CLONE, "--template=", "--no-recurse-submodules", "--", url, folder],
                env=passed | outbound.variables(settings, passwords=True) | _UNATTENDED,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Without a terminal, ssh cannot ask for a password.
            )
        except OSError as error:
            return f"git cannot be started ({error.strerror})."
        try:
            problem = _watch(process, folder)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if problem or not process.returncode:
            return problem
        output.seek(0)
        return output.read(1000).decode(errors="replace").strip() or "git failed."


def _watch(process: subprocess.Popen[bytes], folder: Path) -> str | None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.25)
        if _size(folder) > LARGEST_CLONE:
            return f"it is over the limit of {LARGEST_CLONE // 10**6} MB."
        if process.returncode is not None:
            return None
    return f"it took more than {TIMEOUT_SECONDS} seconds."


def _size(folder: Path) -> int:
    size = 0
    for path in contents(folder):
        with suppress(OSError):  # Git renames its files as it goes.
            size += max(path.lstat().st_size, 4096)
    return size
