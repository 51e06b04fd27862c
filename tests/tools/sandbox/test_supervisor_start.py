import asyncio
import subprocess
import sys

import pytest

from perdure.tools.base import ToolError
from perdure.tools.shell.launch import CommandLaunch
from perdure.tools.shell.terminal import Terminal
from tests.support.waiting import eventually
from tests.support.workbench import is_alive
from tests.tools.sandbox.processes import fork_server, supervisor_of


def test_the_supervisor_imports_no_library_since_each_command_is_a_fork():
    script = (
        "import sys; before = set(sys.modules)\n"
        "import perdure.tools.sandbox.supervisor.fork_server\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    said = subprocess.run([sys.executable, "-I", "-c", script], capture_output=True, check=True)

    loaded = set(said.stdout.decode().split())
    assert loaded - sys.stdlib_module_names == {"perdure"} and "asyncio" not in loaded


@pytest.fixture
def sandbox(bench):
    bench.change(sandbox="bubblewrap")
    return bench


async def test_a_supervisor_is_a_fork_and_its_command_gets_nothing_of_another(sandbox):
    sandbox.environ["LC_PAPER"] = "first"
    sandbox.change()
    async with sandbox.paused("echo $LC_PAPER > seen"):
        assert supervisor_of(sandbox).cmdline() == fork_server().cmdline()
        del sandbox.environ["LC_PAPER"]
        sandbox.change()
        done = await sandbox.sh("echo ${LC_PAPER-unset}; ls /proc/self/fd; printf é | wc -m")
    assert (sandbox.root / "seen").read_text() == "first\n"
    assert done.text.split() == ["unset", "0", "1", "2", "3", "1"]  # `ls` itself opens 3.


async def test_a_killed_fork_server_stops_its_commands_and_is_replaced(sandbox):
    async with sandbox.paused("echo half > made", "touch late") as command:
        family = fork_server().children(recursive=True)
        fork_server().kill()
        done = await command
    assert done.result.is_error
    await eventually(lambda: not any(is_alive(each.pid) for each in family))
    await done.undo()
    assert sandbox.state() == {}
    assert (await sandbox.sh("echo again")).text == "again"


async def test_a_command_that_is_cancelled_before_its_fork_does_not_run(sandbox):
    await sandbox.sh(":")
    server = fork_server()
    held = server.num_fds()
    server.suspend()
    try:
        command = asyncio.create_task(sandbox.sh("touch ran"))
        await eventually(lambda: any((sandbox.home / "processes").iterdir()))
        command.cancel()
        await asyncio.wait([command])
    finally:
        server.resume()
    await sandbox.sh(":")
    await eventually(lambda: server.num_fds() <= held)
    assert sandbox.state() == {}


@pytest.mark.parametrize(
    ("text", "reason"), [("\0", "null byte"), ("é" * 70_000, "too long")], ids=["null", "long"]
)
async def test_a_command_that_no_program_can_be_given_is_refused(sandbox, text, reason):
    with pytest.raises(ToolError, match=f"could not be started: .*{reason}"):
        await sandbox.sh(f"echo {text}")


@pytest.mark.parametrize(("reader", "output"), [("wc -c", "300000"), ("echo unread", "unread")])
async def test_a_command_gets_its_input_and_its_errors_are_kept_apart(sandbox, reader, output):
    call = await sandbox.prepare(Terminal(), command=":")
    launch = CommandLaunch(call, f"{reader}; echo oops >&2; exit 3", 60)
    ended = await launch.run(asyncio.Event(), stdin=bytes(300_000), merge_stderr=False)
    assert (ended.output.strip(), ended.errors.strip(), ended.exit_code) == (output, "oops", 3)
