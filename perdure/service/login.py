"""Has the system start a home's service at login: a systemd user unit, or a launchd agent."""

from __future__ import annotations

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.core.errors import PerdureError
from perdure.core.ids import derived_id, short
from perdure.service import conda
from perdure.service.supervisor import fingerprints
from perdure.service.supervisor.child import SERVER_GRACE, WORKER_GRACE

if TYPE_CHECKING:
    from perdure.config.settings import Settings

_COMMAND = (sys.executable, "-P", "-m", "perdure.service.watchdog")
_LOGIN_VARIABLES = ("PATH", "PYTHONPATH", "LANG")
_STOP_TIMEOUT = int(WORKER_GRACE + SERVER_GRACE) + 20
_RESTART_PAUSE = 10


class _Refused(Exception):
    """The service manager is missing, or its command failed."""


class Systemd:
    advice = "To start it at boot and keep it running after you log out: `loginctl enable-linger`."

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        config = settings.environ.get("XDG_CONFIG_HOME") or _user_home(settings) / ".config"
        self._name = f"perdure-{short(derived_id(settings.home))}.service"
        self.file = Path(config, "systemd", "user", self._name)
        self._link = self.file.parent / "default.target.wants" / self._name

    def definition(self) -> bytes:
        # systemd refuses a program whose path has a quote in it, but not such an argument.
        command = " ".join(_quoted(word).replace("$", "$$") for word in _COMMAND)
        lines = [
            "[Unit]",
            f"Description=Perdure for {_quoted(str(self._settings.home))}",
            "",
            "[Service]",
            f"ExecStart=/usr/bin/env {command}",
            *(
                f"Environment={_quoted(f'{k}={v}')}"
                for k, v in _login_variables(self._settings).items()
            ),
            "Restart=on-failure",
            f"RestartSec={_RESTART_PAUSE}",
            # By default the server would get SIGTERM too, before the worker has drained.
            "KillMode=mixed",
            # By default one tool that runs out of memory would end the whole service.
            "OOMPolicy=continue",
            f"TimeoutStopSec={_STOP_TIMEOUT}",
            "",
            "[Install]",
            "WantedBy=default.target",
            "",
        ]
        return os.fsencode("\n".join(lines))

    def is_enabled(self) -> bool:
        return self._link.exists()

    def enable(self) -> None:
        _run(self._settings, "systemctl", "--user", "daemon-reload")
        _run(self._settings, "systemctl", "--user", "enable", "--now", self._name)

    def remove(self) -> None:
        # Without a session, as under `su`, removing the files is all that can be done.
        with suppress(_Refused):
            _run(self._settings, "systemctl", "--user", "disable", "--now", self._name)
        self._link.unlink(missing_ok=True)
        self.file.unlink(missing_ok=True)
        with suppress(_Refused):
            _run(self._settings, "systemctl", "--user", "daemon-reload")


class Launchd:
    advice = "It runs while you are logged in. To start it at boot, turn on automatic login."

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._label = f"perdure.{short(derived_id(settings.home))}"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self._label}"
        self.file = _user_home(settings) / "Library" / "LaunchAgents" / f"{self._label}.plist"

    def definition(self) -> bytes:
        return plistlib.dumps(
            {
                "Label": self._label,
                "ProgramArguments": _COMMAND,
                "EnvironmentVariables": _login_variables(self._settings),
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ThrottleInterval": _RESTART_PAUSE,
                "ExitTimeOut": _STOP_TIMEOUT,
            }
        )

    def is_enabled(self) -> bool:
        return self.file.exists()

    def enable(self) -> None:
        _run(self._settings, "launchctl", "enable", self._target)
        try:
            _run(self._settings, "launchctl", "kickstart", self._target)
        except _Refused:  # it is not loaded yet, and loading it twice is an error
            _run(self._settings, "launchctl", "bootstrap", self._domain, str(self.file))

    def remove(self) -> None:
        with suppress(_Refused):
            _run(self._settings, "launchctl", "bootout", self._target)
        self.file.unlink(missing_ok=True)


Manager = Systemd | Launchd


def manager_for(settings: Settings) -> Manager:
    return Launchd(settings) if sys.platform == "darwin" else Systemd(settings)


def starts_at_login(settings: Settings) -> bool:
    """Whether `perdure up --at-login` is in force for this home. A crontab is not looked at."""
    return manager_for(settings).is_enabled()


def install(settings: Settings, manager: Manager) -> None:
    """Makes the service start at login.

    It is safe to repeat, and a failed first try leaves no file.
    """
    _refuse_exported_backends(settings)
    is_new = not manager.file.exists()
    try:
        manager.file.parent.mkdir(parents=True, exist_ok=True)
        manager.file.write_bytes(manager.definition())
        manager.file.chmod(0o644)  # launchd ignores an agent that the group can write to
        manager.enable()
    except (_Refused, OSError) as error:
        if is_new:
            with suppress(OSError):
                manager.remove()
        raise PerdureError(
            f"The service is running, but cannot be made to start at login: {error}",
            f"To start it at boot, add this line with `crontab -e`:\n{_reboot_line(settings)}",
        ) from None


def uninstall(manager: Manager) -> bool:
    """Stops the service from starting at login. Returns whether there was anything to remove."""
    if not manager.file.exists():
        return False
    try:
        manager.remove()
    except OSError as error:
        cause = f"Cannot remove {error.filename}: {error.strerror}."
        raise PerdureError(cause, "Remove it yourself, or the service starts at login.") from None
    return True


def _login_variables(settings: Settings) -> dict[str, str]:
    """The variables that the service gets at login. Named one by one, so that none is a secret."""
    variables = {name: value for name in _LOGIN_VARIABLES if (value := settings.environ.get(name))}
    if program := settings.environ.get("PERDURE_TEMPORAL_BIN"):
        found = shutil.which(Path(program).expanduser()) or shutil.which(program) or program
        variables["PERDURE_TEMPORAL_BIN"] = str(Path(found).absolute())
    cache = conda.cache_folder(settings)
    return {"PERDURE_HOME": str(settings.home), "PERDURE_CACHE": str(cache), **variables}


def _refuse_exported_backends(settings: Settings) -> None:
    """Raises an error if the cluster or store is set only in this shell's environment.

    At login the service would start on another one, without its runs.
    """
    from perdure.config.settings import Settings

    at_login = fingerprints.backends(Settings(_login_variables(settings)))
    differing = at_login.items() ^ fingerprints.backends(settings).items()
    if names := " and ".join(sorted({name for name, _ in differing})):
        raise PerdureError(
            f"The service is running, but at login it would not have this shell's {names}.",
            f"Put {names} in {settings.env_file}, and try again.",
        )


def _reboot_line(settings: Settings) -> str:
    variables = [
        f"{name}={shlex.quote(value)}" for name, value in _login_variables(settings).items()
    ]
    return " ".join(["@reboot", *variables, shlex.join(_COMMAND)]).replace("%", r"\%")


def _quoted(text: str) -> str:
    """Quotes one word for a unit file, in which `%` would begin a specifier."""
    escapes = {"\\": "\\\\", '"': '\\"', "%": "%%", "\n": "\\n", "\r": "\\r"}
    return f'"{text.translate(str.maketrans(escapes))}"'


def _user_home(settings: Settings) -> Path:
    return Path(settings.environ.get("HOME") or Path.home())


def _run(settings: Settings, *command: str) -> None:
    try:
        done = subprocess.run(
            command,
            env=settings.environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=2 * _STOP_TIMEOUT,
        )
    except FileNotFoundError:
        raise _Refused(f"this machine has no `{command[0]}`.") from None
    except subprocess.TimeoutExpired:
        raise _Refused(f"`{shlex.join(command)}` did not answer.") from None
    if done.returncode:
        output = (done.stderr or done.stdout).strip()[:500]
        raise _Refused(f"`{shlex.join(command)}` failed. {output}".strip())
