import os
import plistlib
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from perdure import service
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.service import login
from tests.support.home import PERDURE
from tests.support.user import User
from tests.support.waiting import wait_for

RECORDER = """#!/bin/sh
echo "$*" >> "$HOME/calls"
units="$HOME/.config/systemd/user"
case "$1 $2" in
  "--user enable")
    mkdir -p "$units/default.target.wants" && ln -sf "../$4" "$units/default.target.wants/$4" ;;
  kickstart*) test -e "$HOME/loaded" ;;
  bootstrap*) touch "$HOME/loaded" ;;
esac
"""
NO_SESSION = "#!/bin/sh\necho 'Failed to connect to bus: No medium found' >&2\nexit 1\n"


def account(root, script=RECORDER):
    """A user's variables, with a PATH on which the real service manager cannot be found."""
    programs = root / "bin"
    programs.mkdir(parents=True)
    for name in ("mkdir", "ln", "touch"):
        (programs / name).symlink_to(shutil.which(name))
    for name in ("systemctl", "launchctl") if script else ():
        (programs / name).write_text(script)
        (programs / name).chmod(0o755)
    return {"HOME": str(root), "XDG_CONFIG_HOME": "", "PATH": str(programs)}


def calls(env):
    return Path(env["HOME"], "calls").read_text().splitlines()


def words(unit, key):
    values = re.findall(rf"^{key}=(.*)", unit.read_text(), re.MULTILINE)
    assert "%" not in "".join(values).replace("%%", "")
    return [word.replace("%%", "%") for value in values for word in shlex.split(value)]


@contextmanager
def running(command, env):
    with subprocess.Popen(command, env=env, cwd="/") as process:
        try:
            yield process
        finally:
            process.kill()


def log_in(unit):
    """Runs the unit's own command, with the unit's own variables and no others."""
    command = [word.replace("$$", "$") for word in words(unit, "ExecStart")]
    return running(command, dict(word.split("=", 1) for word in words(unit, "Environment")))


@pytest.fixture
def odd_home(make_home, own_copy, tmp_path):
    home = make_home(tmp_path / 'Jo\'s "100%h" $HOME', **account(tmp_path / "user"))
    own_copy(home)
    return home


def test_the_unit_starts_the_service_and_keeps_it_running_until_down(odd_home):
    home = odd_home
    home.env["OPENAI_API_KEY"] = "sk-not-for-unit-files"
    assert not service.starts_at_login(home.settings)
    assert "loginctl enable-linger" in home.cli("up", "--at-login").stdout
    assert service.starts_at_login(home.settings)
    (unit,) = Path(home.env["HOME"], ".config/systemd/user").glob("*.service")
    assert calls(home.env) == ["--user daemon-reload", f"--user enable --now {unit.name}"]
    assert "sk-not" not in unit.read_text()
    assert "next login" in home.cli("down").stdout

    with log_in(unit) as watchdog:
        wait_for(home.worker_pid)
        home.cli("down")
        time.sleep(3)  # three of the watchdog's looks
        assert home.supervisor_pid() is None
        assert watchdog.poll() is None

        first = home.json("up")["supervisor_pid"]
        os.kill(first, signal.SIGKILL)
        wait_for(lambda: home.supervisor_pid() not in (None, first))

        watchdog.terminate()
        assert watchdog.wait(60) == 0
        assert (home.supervisor_pid(), home.server_pid(), home.worker_pid()) == (None, None, None)

    assert home.json("down", "--at-login")["running"] is False
    assert f"--user disable --now {unit.name}" in calls(home.env)
    assert not list(unit.parent.rglob("*.service"))
    assert not service.starts_at_login(home.settings)
    assert "did not start at login" in home.cli("down", "--at-login").stdout


def test_without_a_service_manager_the_service_starts_and_the_cron_line_works(odd_home):
    home = odd_home
    Path(home.env["PATH"], "systemctl").unlink()
    said = home.cli("up", "--at-login", check=1).stderr
    assert "no `systemctl`" in said
    assert home.worker_pid()
    assert not list(Path(home.env["HOME"]).rglob("*.service"))

    home.cli("down")
    (line,) = re.findall(r"@reboot (.*)", said)
    assert not re.search(r"(?<!\\)%", line)
    with running(["/bin/sh", "-c", "exec /usr/bin/env " + line.replace(r"\%", "%")], {}):
        wait_for(home.worker_pid)


def settings_of(root, script=RECORDER, **more):
    return Settings({**account(root, script), "PERDURE_HOME": str(root / "a & b"), **more})


def test_a_manager_without_a_session_is_quoted_and_nothing_is_left(tmp_path):
    settings = settings_of(tmp_path, NO_SESSION)
    manager = login.Systemd(settings)
    with pytest.raises(PerdureError, match=r"(?s)No medium found.*@reboot"):
        login.install(settings, manager)
    assert not manager.file.exists()


def test_each_home_has_one_unit_of_its_own(tmp_path):
    one = settings_of(tmp_path)
    other = Settings({**one.environ, "PERDURE_HOME": str(tmp_path / "other")})
    for settings in (one, one, other):
        login.install(settings, login.Systemd(settings))
    assert len(list(login.Systemd(one).file.parent.glob("*.service"))) == 2
    login.uninstall(login.Systemd(one))
    assert [login.Systemd(each).is_enabled() for each in (one, other)] == [False, True]


def test_a_database_that_only_this_shell_names_is_refused(tmp_path):
    url = "postgresql://me:hunter2@127.0.0.1/runs"
    settings = settings_of(tmp_path, PERDURE_DATABASE_URL=url)
    manager = login.Systemd(settings)
    with pytest.raises(PerdureError, match=r"Put PERDURE_DATABASE_URL in .*\.env"):
        login.install(settings, manager)
    assert not manager.file.exists()

    (settings.folder() / ".env").write_text(f"PERDURE_DATABASE_URL={url}\n")
    login.install(settings, manager)
    assert "hunter2" not in manager.file.read_text()


def test_a_home_that_was_deleted_is_not_brought_back_at_login(tmp_path):
    settings = settings_of(tmp_path)
    manager = login.Systemd(settings)
    login.install(settings, manager)
    with log_in(manager.file) as watchdog:
        assert watchdog.wait(60) == 0
    assert not settings.home.exists()


def test_the_launchd_agent_is_loaded_once_and_removed(tmp_path):
    settings = settings_of(tmp_path, ANTHROPIC_API_KEY="sk-not-for-agents")
    manager = login.Launchd(settings)
    login.install(settings, manager)
    login.install(settings, manager)

    agent = plistlib.loads(manager.file.read_bytes())
    assert manager.file == tmp_path / "Library" / "LaunchAgents" / f"{agent['Label']}.plist"
    assert agent["ProgramArguments"][0] == sys.executable
    assert agent["EnvironmentVariables"].keys() == {"PERDURE_HOME", "PERDURE_CACHE", "PATH"}
    assert agent["EnvironmentVariables"]["PERDURE_HOME"] == str(settings.home)
    assert agent["RunAtLoad"]
    domain = f"gui/{os.getuid()}"
    assert calls(settings.environ).count(f"bootstrap {domain} {manager.file}") == 1

    assert login.uninstall(manager)
    assert calls(settings.environ)[-1] == f"bootout {domain}/{agent['Label']}"
    assert not manager.is_enabled()


def test_the_first_apply_on_a_terminal_offers_it_and_the_next_does_not(quick_home, model, tmp_path):
    user = User(quick_home, quick_home.work, model)
    user.cli("config", "set", "TEMPORAL_ADDRESS", user.env["TEMPORAL_ADDRESS"])
    user.env |= account(tmp_path)
    user.contract(trigger={"cron": "0 9 1 6 *"}, steps={"read_file": {"path": "."}})

    def apply(typed):
        screen, terminal = os.openpty()
        try:
            os.write(screen, typed)
            streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
            command = [*PERDURE, "apply", "job.yaml", "--unproven"]
            subprocess.run(command, env=user.env, cwd=user.work, check=True, timeout=120, **streams)
            os.write(terminal, b"The end.")
            shown = b""
            while not shown.endswith(b"The end."):
                shown += os.read(screen, 4096)
            return shown.decode()
        finally:
            os.close(screen)
            os.close(terminal)

    assert "at each login?" in apply(b"n\n")
    again = apply(b"y\n")
    assert "at each login?" not in again and "up --at-login" in again
    assert not service.starts_at_login(Settings(user.env))

    (quick_home.path / "service" / "asked-about-login").unlink()
    assert "Installed" in apply(b"\n") and service.starts_at_login(Settings(user.env))
