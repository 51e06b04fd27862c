"""A command that the server runs behaves as one that runs by itself."""

import json
import os
import pty
import select
import shutil
import signal
import stat
import subprocess
import sys
import termios
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from perdure.service.supervisor.processes import Process
from perdure.service.supervisor.state import ServiceFolder
from tests.support.home import PERDURE, Home
from tests.support.model_server import Gate, call, say
from tests.support.user import REQUIRED
from tests.support.waiting import wait_for

pytestmark = [
    pytest.mark.xdist_group("command server"),
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the command server."),
]

# `validate` imports a contract's Python tools, so this runs inside the command.
PROBE = """\
import json, os, resource, sys, tempfile, time
import perdure

@perdure.tool
def nothing() -> None:
    "Does nothing."

facts = {
    "folder": os.getcwd(),
    "environ": dict(os.environ),
    "umask": os.umask(0o22),
    "files": resource.getrlimit(resource.RLIMIT_NOFILE),
    "zone": time.tzname,
    "temporary": tempfile.gettempdir(),
    "encoding": sys.__stdout__.encoding,
    "inherited": open("/dev/fd/7").read() if "INHERITS" in os.environ else None,
    "pid": os.getpid(),
    "is_served": "perdure.cli.command_server.fork" in sys.modules and os.getsid(0) == os.getpid(),
}
with open("facts.tmp", "w") as file:
    json.dump(facts, file)
os.rename("facts.tmp", "facts.json")
left_open = open("buffered.txt", "w")
left_open.write("Kept.")
time.sleep(float(os.environ.get("SLEEP", 0)))
"""


@pytest.fixture(scope="module")
def running(temporal_address, tmp_path_factory):
    root = tmp_path_factory.mktemp("served") / ("deep" * 30)
    home = Home(root, TEMPORAL_ADDRESS=temporal_address, PERDURE_COMMAND_SERVER="on")
    home.cli("up")
    yield home
    home.close()


@pytest.fixture
def served(running, tmp_path):
    running.work = tmp_path
    write_probe(running)
    wait_for(lambda: is_served(running))
    (tmp_path / "facts.json").unlink()
    return running


def write_probe(home):
    (home.work / "probe.py").write_text(PROBE)
    (home.work / "job.yaml").write_text(json.dumps(REQUIRED | {"python": ["probe.py"]}))
    home.env["PERDURE_MODEL"] = "ollama/qwen3"


def shell(home, script, **env):
    script = f'perdure() {{ {" ".join(PERDURE)} "$@"; }}; {script}'
    given = {"cwd": home.work, "env": home.env | env, "stdin": subprocess.DEVNULL}
    return subprocess.run(["bash", "-c", script], capture_output=True, timeout=120, **given)


def facts(home):
    return json.loads(wait_for(lambda: next(home.work.glob("facts.json"), None)).read_text())


def is_served(home):
    wait_for(ServiceFolder(home.path).commands_socket.exists)
    assert shell(home, "perdure validate job.yaml").returncode == 0
    return facts(home)["is_served"]


def server_of(home):
    children = psutil.Process(home.supervisor_pid()).children()
    [server] = [each for each in children if "perdure.cli.command_server.main" in each.cmdline()]
    return server


def sleeping(home):
    client = home.spawn(
        "validate",
        "job.yaml",
        env=home.env | {"SLEEP": "200"},
        start_new_session=False,
        process_group=0,
    )
    assert facts(home)["is_served"]
    return client, Process.of(facts(home)["pid"])


@contextmanager
def frozen(process):
    process.suspend()
    try:
        yield
    finally:
        process.resume()


def test_it_has_the_callers_folder_variables_files_and_limits(served):
    (served.work / "tmp").mkdir()
    script = "umask 027; ulimit -Sn 300; perdure --as ada validate job.yaml 7<<<given"
    env = {"TZ": "Asia/Tokyo", "TMPDIR": str(served.work / "tmp"), "INHERITS": "é\udcff"}
    env["PYTHONIOENCODING"] = "latin-1"

    there, in_server = shell(served, script, **env), facts(served)
    with frozen(server_of(served)):
        here, by_itself = shell(served, script, **env), facts(served)

    assert (in_server.pop("is_served"), by_itself.pop("is_served")) == (True, False)
    assert in_server | {"pid": 0} == by_itself | {"pid": 0}
    assert (in_server["umask"], in_server["inherited"]) == (0o27, "given\n")
    assert is_served(served) and (served.work / "buffered.txt").read_text() == "Kept."
    assert (there.returncode, there.stdout, there.stderr) == (0, here.stdout, here.stderr)


@pytest.mark.parametrize(
    "script",
    [
        "perdure approve nothing",
        "perdure runs list --no-such-flag",
        "COLUMNS=50 FORCE_COLOR=1 perdure tools list",
        "perdure schema >/dev/full",
        "exec 5> >(:); wait $!; perdure schema >&5",
    ],
)
def test_output_and_exit_code_are_the_same(served, script):
    there = shell(served, script, PYTHONPROFILEIMPORTTIME="1")
    here = shell(served, script, PYTHONPATH=str(served.work / "other"))

    lines = there.stderr.splitlines(keepends=True)
    said = b"".join(line for line in lines if not line.startswith(b"import time:"))
    assert b"command_server.client" in there.stderr and b"typer.main" not in there.stderr
    assert (there.returncode, there.stdout) == (here.returncode, here.stdout)
    assert said.splitlines()[:1] == here.stderr.splitlines()[:1] and b"Traceback" not in said
    assert there.stdout or there.returncode


def test_one_commands_variables_reach_neither_the_server_nor_the_next(served):
    shell(served, "perdure validate job.yaml", FIRST_KEY="hunter2")

    assert is_served(served) and "FIRST_KEY" not in facts(served)["environ"]
    assert "TEMPORAL_ADDRESS" not in server_of(served).environ()


def test_only_the_owner_can_open_the_socket(served):
    assert stat.S_IMODE(ServiceFolder(served.path).commands_socket.stat().st_mode) == 0o700


def test_a_confined_caller_is_not_given_the_servers_rights(served):
    read_only = f"bwrap --dev-bind / / --ro-bind {served.work} {served.work}"

    done = shell(served, f"{read_only} {' '.join(PERDURE)} init new")

    assert done.returncode and b"Read-only" in done.stderr
    assert not (served.work / "new.yaml").exists()
    assert "other rights" in served.logs()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_that_ends_the_client_ends_the_command(served, number):
    client, command = sleeping(served)

    client.send_signal(number)

    assert client.wait(60) == -number
    wait_for(lambda: not command.alive())


def test_ctrl_z_stops_the_command_too(served):
    client, command = sleeping(served)
    both = psutil.Process(client.pid), psutil.Process(command.pid)

    client.send_signal(signal.SIGTSTP)
    wait_for(lambda: {each.status() for each in both} == {psutil.STATUS_STOPPED})
    client.send_signal(signal.SIGCONT)

    wait_for(lambda: {each.status() for each in both} == {psutil.STATUS_SLEEPING})


def test_a_command_that_is_killed_is_not_run_again_and_the_client_says_so(served):
    client, command = sleeping(served)

    command.send(signal.SIGKILL)

    assert client.wait(60) == 137 and "was killed" in client.stderr.read()
    assert facts(served)["pid"] == command.pid


def test_ctrl_c_leaves_a_run_going(served, model):
    model.script(say("Done.").held(gate := Gate()))
    (served.work / "job.yaml").write_text(json.dumps(REQUIRED))
    client = served.spawn("run", "job.yaml", env=served.env | model.env())
    assert gate.reached.wait(60) and client.stdout.readline().startswith("job")

    client.send_signal(signal.SIGINT)

    assert client.wait(60) == 130 and "The run goes on" in client.stdout.read()
    gate.release()


class Terminal:
    """An interactive bash, with job control."""

    def __init__(self, home, env):
        self.ours, theirs = pty.openpty()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        command = ["setsid", "--ctty", "bash", "--norc", "-ib"]
        env = home.env | env | {"TERM": "xterm", "HISTFILE": os.devnull}
        self.bash, self.shown = subprocess.Popen(command, cwd=home.work, env=env, **streams), ""
        os.close(theirs)
        self.type(f"alias perdure='{' '.join(PERDURE)}'\n")

    def type(self, keys, *, then=""):
        os.write(self.ours, keys.encode())
        while then not in self.shown:
            assert select.select([self.ours], [], [], 60)[0], self.shown
            self.shown += os.read(self.ours, 65536).decode(errors="replace")
        self.shown = self.shown.partition(then)[2] if then else self.shown


@pytest.fixture
def terminal(served, model):
    opened = Terminal(served, model.env())
    yield opened
    os.close(opened.ours)
    opened.bash.kill()
    opened.bash.wait()


def test_a_background_job_takes_no_input_from_the_shell(served, terminal):
    served.cli("profiles", "create", "spare")

    terminal.type("perdure profiles delete spare\n", then="Go ahead?")
    terminal.type("\x1a", then="Stopped")
    terminal.type("bg\n", then="Stopped")
    terminal.type("echo $((6 * 7))x\n", then="42x")
    terminal.type("fg\n", then="profiles delete")
    terminal.type("y\n", then="Deleted the profile spare")


def test_a_job_that_is_stopped_at_a_question_can_be_killed(served, terminal):
    served.cli("profiles", "create", "kept")
    terminal.type("perdure profiles delete kept\n", then="Go ahead?")
    terminal.type("\x1a", then="Stopped")

    terminal.type("kill %1\n", then="Terminated")


def test_a_job_that_starts_in_the_background_is_not_served(served, terminal):
    terminal.type("perdure validate job.yaml &\n")

    assert not facts(served)["is_served"]


def test_a_busy_server_shows_the_supervisor_that_it_responds(served):
    os.utime(socket := ServiceFolder(served.path).commands_socket, (0, 0))

    assert is_served(served) and socket.stat().st_mtime


def test_a_secret_is_asked_for_unseen(served, terminal):
    terminal.type("perdure config set SPARE_KEY\n", then="Value of SPARE_KEY")
    wait_for(lambda: not termios.tcgetattr(terminal.ours)[3] & termios.ECHO)
    terminal.type("hunter2\n")
    wait_for(lambda: served.settings.get("SPARE_KEY") == "hunter2")

    terminal.type("echo $((6 * 7))x\n")
    while "42x" not in terminal.shown:
        terminal.shown += os.read(terminal.ours, 65536).decode()
    assert "hunter2" not in terminal.shown


def test_ask_asks_on_the_terminal_when_its_input_is_a_pipe(served, terminal, model):
    model.script(call("write_file", path=".bashrc", content="true"), "It is written.")

    terminal.type("echo Write it. | perdure ask\n", then="Allow it?")
    terminal.type("y\n", then="It is written.")

    assert (served.work / ".bashrc").read_text() == "true"


def test_chat_works(terminal, model):
    model.script("Good morning.")

    terminal.type("perdure chat\n", then="context 0")
    terminal.type("Hello.\r", then="Good morning.")
    terminal.type("\x1a", then="Stopped")
    terminal.type("fg; echo left $?\n", then="context")
    terminal.type("/exit\r", then="left 0")


def test_a_command_outlives_the_server_which_is_replaced(served):
    client, command = sleeping(served)

    server_of(served).kill()

    wait_for(lambda: is_served(served))
    assert command.alive()
    client.terminate()
    assert client.wait(60) == -signal.SIGTERM


def test_changed_code_is_never_run_from_memory_and_down_ends_the_server(
    make_home, temporal_address, tmp_path
):
    import perdure

    package = shutil.copytree(Path(perdure.__file__).parent, tmp_path / "copy/perdure")
    env = {"PERDURE_COMMAND_SERVER": "on", "PYTHONPATH": str(package.parent)}
    home = make_home(TEMPORAL_ADDRESS=temporal_address, **env)
    write_probe(home)
    home.cli("up")
    assert is_served(home)

    listing = package / "cli/commands/runs.py"
    listing.write_text(listing.read_text().replace("No runs.", "Not a run."))

    assert "Not a run." in home.cli("runs", "list").stdout
    wait_for(lambda: is_served(home))
    server = Process.of(server_of(home).pid)
    home.cli("down")
    assert not server.alive() and not is_served(home)


def test_the_client_imports_next_to_nothing():
    script = (
        "import sys; before = set(sys.modules); import perdure.cli.command_server.client\n"
        "print(*{name for name in set(sys.modules) - before if not name.startswith('perdure')})"
    )
    said = subprocess.run([sys.executable, "-I", "-c", script], capture_output=True, check=True)

    assert set(said.stdout.decode().split()) <= {"_socket", "_signal", "marshal"}
