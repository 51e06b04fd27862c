"""The SSH backend against a real sshd."""

import asyncio
import socket

import pytest

from perdure.tools.base import OutcomeUnknown, ToolError, ToolUnavailable
from perdure.tools.files.read_write import Patch, ReadFile, WriteFile
from perdure.tools.files.search import SearchFiles
from perdure.tools.shell.command_tools import ExecuteCode
from perdure.tools.shell.terminal import Terminal
from tests.support.commands import killed_worker, process, sleepers, use_backend
from tests.support.conversations import make_profile
from tests.support.model_server import call
from tests.support.sshd import ssh_server
from tests.support.user import states
from tests.support.waiting import wait_for
from tests.support.workbench import CONTRACT, Workbench

pytestmark = [pytest.mark.peers, pytest.mark.xdist_group("ssh")]

SLEEPERS = "setsid sleep 600 & trap '' TERM; echo begun; sleep 600"


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with ssh_server(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def far(tmp_path):
    (folder := tmp_path.resolve() / "it's $far; away").mkdir()
    return folder


@pytest.fixture
def bench(tmp_path, sshd, far):
    bench = Workbench(tmp_path.resolve())
    use_backend(bench, **sshd.backend(far))
    return bench


async def test_the_file_tools_work_there_and_are_undone_exactly(bench, far):
    (far / "old.txt").write_bytes(b"caf\xe9\r\nbar\r\n")
    (far / "old.txt").chmod(0o751)
    name = "new/$(touch x) 'é'.json"

    written = await bench.do(WriteFile(), path=name, content='{"bar": }')
    patched = await bench.do(Patch(), path="old.txt", old_string="bar", new_string="barn")

    assert "not valid JSON: line 1, column 9" in written.text
    assert (far / "old.txt").read_bytes() == b"caf\xe9\r\nbarn\r\n" and bench.state() == {}
    assert (await bench.do(ReadFile(), path=str(far / "old.txt"))).text == "café\nbarn\n"
    assert (await bench.do(ReadFile(), path=".")).text == "new/\nold.txt\n"
    found = await bench.do(SearchFiles(), pattern="bar")
    assert found.text == f'old.txt:2:barn\n{name}:1:{{"bar": }}'
    assert (await bench.do(SearchFiles(), name="OLD")).text == "old.txt"
    await patched.undo(), await written.undo()
    assert [*far.iterdir()] == [far / "old.txt"] and (
        far / "old.txt"
    ).stat().st_mode & 0o777 == 0o751
    assert (far / "old.txt").read_bytes() == b"caf\xe9\r\nbar\r\n"


async def test_a_write_can_be_checked_and_a_later_edit_is_left_alone(bench, far):
    tool = WriteFile()
    prepared = await bench.prepare(tool, path="a", content="ours")
    assert await tool.check(prepared) is None
    await tool.run(prepared)
    assert await tool.check(prepared)

    (far / "a").write_text("theirs")
    with pytest.raises(ToolError, match="somebody else has changed it since"):
        await tool.undo(prepared, None, "undo")


async def test_the_file_tools_stay_in_the_folder(bench, far):
    (far / "link").symlink_to(bench.root)
    for path, why in {
        "../work/a": "outside the workspace",
        str(bench.root / "a"): "outside the workspace",
        "link/a": "symlink",
        ".git/hooks/pre-commit": "read-only",
        "job.yaml": "Perdure contract",
    }.items():
        with pytest.raises(ToolError, match=why):
            await bench.do(WriteFile(), path=path, content=CONTRACT)
    with pytest.raises(ToolError, match="symlink"):
        await bench.do(SearchFiles(), pattern=".", path="link")
    assert bench.state() == {} and [*far.iterdir()] == [far / "link"]


async def test_a_command_runs_there_and_255_is_only_its_exit_code(bench, far):
    done = await bench.sh('pwd; echo "agent=$SSH_AUTH_SOCK" >&2; cat; exit 255')

    assert done.text == f"{far}\nagent=\n[The command exited with code 255.]"
    assert (await bench.do(ExecuteCode(), code="print('`$a`', \"'\")")).text == "`$a` '"
    assert "binary output" in (await bench.sh("head -c 300000 /dev/zero")).text
    with pytest.raises(ToolError, match="no command can be undone"):
        await done.undo()


async def test_a_time_out_ends_the_remote_processes(bench, far):
    assert "stopped at its time limit" in (await bench.sh(SLEEPERS, timeout=1.5)).text
    assert not sleepers(far)


async def test_a_background_command_is_killed_there(bench, far):
    name = (await bench.sh(SLEEPERS, background=True)).result.receipt["process"]
    await asyncio.to_thread(wait_for, lambda: len(sleepers(far)) == 2)

    assert (await process(bench, "kill", name)).endswith("was killed.]\nbegun")
    assert not sleepers(far)


def test_a_killed_worker_leaves_nothing_running_there(bench, far):
    with killed_worker(bench, command=SLEEPERS):
        wait_for(lambda: len(sleepers(far)) == 2)
    wait_for(lambda: not sleepers(far))


async def test_a_lost_connection_is_unknown(bench, far, sshd):
    running = asyncio.create_task(bench.sh("sleep 600"))
    await asyncio.to_thread(wait_for, lambda: sleepers(far))
    sshd.drop_connections()

    with pytest.raises(OutcomeUnknown):
        await running
    wait_for(lambda: not sleepers(far))


async def test_a_host_that_cannot_be_used_fails_before_anything_runs(bench, far, sshd):
    config = bench.folder / "config"
    config.write_text(f"UserKnownHostsFile {bench.folder}/known\nStrictHostKeyChecking no\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for change, kind, why in (
            ({"config": str(config)}, ToolError, "connect once by hand"),
            ({"port": closed.getsockname()[1]}, ToolUnavailable, "refused"),
            ({"folder": str(far / "none")}, ToolError, "is not a folder"),
            ({"python": "no-python"}, ToolUnavailable, "no-python"),
        ):
            use_backend(bench, **sshd.backend(far) | change)
            with pytest.raises(kind, match=why):
                await bench.prepare(Terminal(), command="true")


def test_a_run_asks_for_a_command_and_its_verifier_sees_the_files(user, sshd, far):
    (far / "stale.txt").write_text("old")
    terms = {
        "profile": make_profile(user, backends={"there": sshd.backend(far)}),
        "tools": ["write_file", "terminal"],
        "authority": {"sandbox": "there", "alone": "terminal"},
        "recovery": {"repairs": 0},
    }
    write = call("write_file", path="a.txt", content="one")
    user.model.script(write, call("terminal", command="cp a.txt b.txt"), "Done.")

    run = user.run(
        code=3, verifier=[{"file": f"{n}.txt", "contains": "one"} for n in "ab"], **terms
    )
    user.cli("approve", user.json("approvals", "list")[0]["id"])
    assert states(user.wait(run["id"])) == [("write_file", "done"), ("terminal", "done")]

    (far / "a.txt").write_text("before")
    user.model.script(write, "Done.")
    failed = user.run(code=1, verifier={"file": "stale.txt"}, **terms)
    assert "did not write it" in failed["failure"]["message"]
    assert (far / "a.txt").read_text() == "before" and not (user.work / "a.txt").exists()
