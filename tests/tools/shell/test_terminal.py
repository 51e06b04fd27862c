import asyncio

import pytest

from perdure.tools.base import ToolError
from perdure.tools.shell.terminal import MOST_CHANGES, Terminal
from tests.support.waiting import eventually


@pytest.fixture(params=["bubblewrap", "none"], autouse=True)
def _with_and_without_a_sandbox(bench, request):
    bench.change(sandbox=request.param)


@pytest.mark.parametrize(
    ("command", "text", "is_error"),
    [
        ("echo out; echo err >&2", "out\nerr", False),
        ("true", "[The command exited with code 0, with no output.]", False),
        ("echo no; exit 3", "no\n[The command exited with code 3.]", True),
        ("sleep 600 & echo started", "started", False),
    ],
)
async def test_a_command_that_ran_gives_a_result(bench, command, text, is_error):
    result = (await bench.sh(command)).result
    assert (result.text, result.is_error) == (text, is_error)


async def test_a_time_out_is_a_result(bench):
    done = await bench.sh("sleep 600", timeout=0.2)
    assert done.result.is_error
    assert "stopped at its time limit of 0.2 s" in done.text
    assert Terminal().timeout(done.call) > 30


async def test_an_interrupted_command_is_a_result_and_can_be_undone(bench):
    bench.change(sandbox="bubblewrap")
    call = await bench.prepare(Terminal(), command="touch started; sleep 600")
    running = asyncio.create_task(Terminal().run(call))
    await eventually((bench.root / "started").exists)
    call.interrupt.set()
    result = await running
    assert "the run was cancelled" in result.text
    await Terminal().undo(call, result.receipt, "undo")
    assert bench.state() == {}


async def test_the_environment_holds_no_credential(bench):
    (bench.home / ".env").write_text("STORED=hidden\n")
    bench.environ |= {"OPENAI_API_KEY": "hidden", "ODD_NAME": "hidden", "LANG": "C.UTF-8"}
    text = (await bench.sh("env")).text
    assert "hidden" not in text
    assert "LANG=C.UTF-8" in text


async def test_changes_list_each_file_with_its_text(bench):
    bench.by_hand("touch gone same")
    done = await bench.sh(r"rm gone; mkdir d; echo hi > d/a; printf '\0\1\2' > binary")
    assert await done.changes() == {"gone": None, "d/a": "hi\n", "binary": None}


async def test_changes_are_bounded_and_keep_the_files_at_the_top(bench):
    changes = await (await bench.sh("mkdir build; touch build/{1..300} report.md")).changes()
    assert len(changes) == MOST_CHANGES
    assert "report.md" in changes


async def test_a_missing_workspace_is_an_error_before_anything_runs(bench):
    bench.root.rmdir()
    with pytest.raises(ToolError, match="Check that the folder exists"):
        await bench.sh("true")
