import asyncio
import os
import sys

import pytest

from perdure.tools.base import ToolError
from perdure.tools.shell.process import owner_environment, reap_orphans, run_program, shell_argv
from tests.support.waiting import eventually
from tests.support.workbench import is_alive

FAMILY = """
sleep 600 & echo $! >> pids
(setsid sleep 600 & echo $! >> pids)
(trap '' TERM; exec env -i sleep 600) & echo $! >> pids
echo started; touch ready; wait
"""

WORKER = """
import asyncio, os, pathlib, sys
from perdure.config.settings import Settings
from perdure.tools.shell.process import run_program, shell_argv
argv, cwd = shell_argv(sys.argv[1]), pathlib.Path.cwd()
asyncio.run(run_program(argv, cwd=cwd, env=os.environ, timeout=600, settings=Settings()))
"""


def run(bench, script, timeout=120, **options):
    argv = shell_argv(script) if isinstance(script, str) else script
    settings = bench.tool_env.settings
    return run_program(
        argv, cwd=bench.root, env=bench.environ, timeout=timeout, settings=settings, **options
    )


def survivors(bench):
    return list(filter(is_alive, map(int, (bench.root / "pids").read_text().split())))


async def test_input_output_errors_and_the_exit_code_are_kept_apart(bench):
    finished = await run(bench, "cat; echo bad >&2; exit 3", stdin=b"in", merge_stderr=False)
    assert (finished.output, finished.errors, finished.exit_code) == ("in", "bad\n", 3)
    assert not list((bench.home / "processes").iterdir())


async def test_100_mb_of_output_keeps_whole_lines_of_head_and_tail(bench):
    script = "echo first; yes 'a whole line' | head -n 8000000; echo last"
    finished = await run(bench, script, limit=10_000)
    first, *middle, last = finished.output.splitlines()
    assert (first, last, finished.truncated) == ("first", "last", True)
    assert len(finished.output) < 10_100
    note = "[… the middle of 104,000,011 bytes of output is left out …]"
    assert set(middle) == {"a whole line", note}


@pytest.mark.parametrize("count", [70, 500, 20_000])
async def test_a_cut_in_one_long_line_leaves_no_part_of_a_secret(bench, count):
    (bench.home / ".env").write_text("A_TOKEN=ZZZZZZZZQQQQQQQQ1\n")
    bench.put("line", "ZZZZZZZZQQQQQQQQ1" * count)
    finished = await run(bench, "cat line", limit=1000)
    assert finished.truncated
    assert not {"Z", "Q"} & set(finished.output)


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("read line; echo $?", "1\n"),
        ("cat 2>/dev/null </dev/tty || echo no tty", "no tty\n"),
        ("echo a; exec >&- 2>&-; sleep 0.1", "a\n"),
        (r"printf 'caf\xe9\n'", "café\n"),
        ("head -c 5000 /dev/zero", "[5,000 bytes of binary output]"),
        (r"printf '\e[1;31mred\e[0m\e]0;title\a\r\n'", "red\n"),
        (r"printf '1%%\r50%%\r100%%\ndone'", "100%\ndone"),
    ],
)
async def test_a_misbehaving_command_gives_plain_text(bench, script, output):
    finished = await run(bench, script)
    assert (finished.output, finished.succeeded) == (output, True)


async def test_input_that_the_program_never_reads_does_not_hang_it(bench):
    assert (await run(bench, "echo ok", stdin=b"x" * 5_000_000)).output == "ok\n"


async def test_a_background_job_that_holds_the_pipe_is_ended_and_the_result_kept(bench):
    finished = await run(bench, "sleep 600 & echo $! > pids; echo done")
    assert (finished.output, finished.succeeded) == ("done\n", True)
    assert not survivors(bench)


async def test_death_by_a_signal_is_named(bench):
    assert (await run(bench, "kill -KILL $$")).ending == "was killed by SIGKILL"


async def test_a_time_out_stops_a_command_that_ignores_sigterm(bench):
    finished = await run(bench, "trap '' TERM; sleep 600", timeout=0.3)
    assert (finished.timed_out, finished.interrupted, finished.succeeded) == (True, False, False)


async def test_an_interrupt_ends_the_whole_tree_and_keeps_the_output(bench):
    interrupt = asyncio.Event()
    task = asyncio.create_task(run(bench, FAMILY, interrupt=interrupt))
    await eventually((bench.root / "ready").exists)
    interrupt.set()
    finished = await task
    assert (finished.interrupted, finished.timed_out) == (True, False)
    assert finished.output.startswith("started\n")
    assert not survivors(bench)


async def test_cancelling_the_task_ends_the_whole_tree(bench):
    task = asyncio.create_task(run(bench, FAMILY))
    await eventually((bench.root / "ready").exists)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not survivors(bench)


async def test_orphans_are_reaped_only_once_their_owner_is_dead(bench):
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WORKER, FAMILY, cwd=bench.root, env=bench.environ
    )
    try:
        await eventually((bench.root / "ready").exists)
        assert reap_orphans(bench.tool_env.settings) == 0
        assert len(survivors(bench)) == 3
    finally:
        worker.kill()
        await worker.wait()
        reaped = reap_orphans(bench.tool_env.settings)
    assert (reaped, survivors(bench)) == (1, [])


async def test_a_process_that_got_a_recorded_id_later_is_left_running(bench):
    other = await asyncio.create_subprocess_exec("sleep", "600", start_new_session=True)
    try:
        record = bench.tool_env.settings.folder("processes") / "stale"
        record.write_text(f'{{"pid": {other.pid}, "started": 1000.0, "owner": 0}}')
        assert reap_orphans(bench.tool_env.settings) == 0
        assert not record.exists()
    finally:
        other.kill()
    assert await other.wait() == -9


@pytest.mark.parametrize(
    ("argv", "message"),
    [(["no-such-program"], "not found"), (["./data"], "chmod"), (["echo", "a\0"], "null byte")],
)
async def test_a_program_that_cannot_start_is_a_tool_error(bench, argv, message):
    bench.put("data")
    with pytest.raises(ToolError, match=message):
        await run(bench, argv)


def test_the_authors_commands_get_their_variables_and_none_of_perdures_keys(bench):
    (bench.home / ".env").write_text("GITHUB_TOKEN=stored\nOPENAI_API_KEY=k\nEDITOR=ed\n")
    own = ["ANTHROPIC_AUTH_TOKEN", "TEMPORAL_API_KEY", "PERDURE_DATABASE_URL"]
    bench.environ |= {"EDITOR": "vi", **dict.fromkeys(own, "k")}
    bench.change(search_path=os.defpath)
    environment = owner_environment(bench.tool_env)
    assert (environment["GITHUB_TOKEN"], environment["EDITOR"]) == ("stored", "vi")
    assert environment["PATH"] == os.defpath
    assert "k" not in environment.values()
