"""`install`: adds extras to the Python that runs Perdure."""

import shutil
import subprocess
import sys
import termios
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

import perdure
from perdure.cli import terminal_input
from perdure.cli.render.output import err
from perdure.core import optional_libraries
from perdure.core.errors import PerdureError, UsageError, did_you_mean

_FOR_DEVELOPERS = ("dev", "peers")


def install(
    names: Annotated[
        list[str], typer.Argument(metavar="EXTRA...", help="Such as browser, telegram or postgres.")
    ],
) -> None:
    """Install optional parts of Perdure."""
    known = _requirements()
    for name in names:
        if name not in known:
            fix = did_you_mean(name, known) or f"The extras are {', '.join(known)}."
            raise UsageError(f"There is no extra `{name[:80]}`.", fix)
    wanted = [requirement for name in names for requirement in known[name]]
    pins = Path(perdure.__file__).parents[1] / "constraints.txt"
    options = ["-c", str(pins)] if pins.is_file() else []  # A checkout has it.
    # From `/`, since an installer reads its settings from the current folder.
    if subprocess.run([*_installer(), *options, *wanted], cwd="/", stdout=sys.stderr).returncode:
        raise PerdureError(f"{', '.join(names)} could not be installed.", "The reason is above.")
    err.print(f"Installed {', '.join(names)}.")


def offer_missing() -> None:
    """Offers the extras that a failed command lacked."""
    if install_missing():
        err.print("Run your command again.")


def install_missing() -> bool:
    """Installs the extras that were found missing, if a person is there and agrees."""
    names = sorted(optional_libraries.found_missing)
    optional_libraries.found_missing.clear()
    if not (names and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        return False
    _installer()  # Nothing is offered that cannot be done.
    try:
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # An Enter typed ahead is no answer.
        if not terminal_input.confirm(f"Install {', '.join(names)} now?", default=True, err=True):
            return False
    except typer.Abort:
        return False
    install(names)
    return True


def _requirements() -> dict[str, list[str]]:
    """By extra. Perdure itself is not installed again, as it may have come from anywhere."""
    from importlib.metadata import requires

    found: dict[str, list[str]] = {}
    for line in requires("perdure") or ():
        requirement, _, extra = line.partition("; extra == ")
        if (name := extra.strip("'\"")) and name not in _FOR_DEVELOPERS:
            found.setdefault(name, []).append(requirement)
    return found


def _installer() -> list[str]:
    """An environment that `uv tool` has made has no pip of its own."""
    if find_spec("pip"):
        return [sys.executable, "-I", "-m", "pip", "install", "--disable-pip-version-check"]
    if uv := shutil.which("uv"):
        return [str(Path(uv).absolute()), "pip", "install", "--python", sys.executable]
    raise PerdureError(
        f"{sys.executable} has no pip, and uv is not on PATH.", "Put uv on PATH, and try again."
    )
