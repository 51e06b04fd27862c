import asyncio
import json

import pytest

from perdure.tools.base import ToolError
from perdure.tools.shell import background
from perdure.tools.shell.command_tools import ExecuteCode, ProcessTool
from perdure.tools.shell.process import reap_orphans
from perdure.tools.shell.terminal import Terminal
from tests.support.commands import killed_worker, process, sleepers
from tests.support.model_server import Gate, call, say
from tests.support.waiting import wait_for
from tests.support.workbench import CONTRACT

UNTIL_GO = "until [ -e go ]; do sleep 0.02; done"


async def start(bench, command, **more):
    done = await bench.sh(command, background=True, **more)
    return done, done.result.receipt["process"]


async def until(condition):
    await asyncio.to_thread(wait_for, condition)


async def test_it_outlives_its_call_confined_and_with_capped_output(bench):
    (bench.home / "private").write_text("hidden")
    _, name = await start(bench, f"cat {bench.home}/private; {UNTIL_GO}; seq 200000; exit 3")
    assert "has been running" in await process(bench, "list")

    bench.put("go")
    polled = await process(bench, "poll", name, wait=60)
    log = await process(bench, "log", name)

    assert "exited with code 3" in polled and polled.endswith("200000") and len(polled) < 2300
    assert "No such file" in log and "is left out" in log and len(log) < 101_000


async def test_it_belongs_to_its_run_and_ends_with_it(bench):
    _, name = await start(bench, "sleep 600")
    for other in ({"run_id": "other"}, {"run_id": "run", "principal": "eve"}):
        bench.change(**other)
        await Terminal().close_resources(bench.tool_env)
        with pytest.raises(ToolError, match="no process"):
            await process(bench, "kill", name)
    await until(lambda: sleepers(bench.root))

    bench.change(principal="owner")
    await Terminal().close_resources(bench.tool_env)
    assert "was killed" in await process(bench, "list") and not sleepers(bench.root)


async def test_number_and_lifetime_are_limited(bench, monkeypatch):
    monkeypatch.setattr(background, "MOST_RUNNING", 1)
    _, name = await start(bench, "sleep 600", timeout=0.1)
    assert "time limit" in await process(bench, "poll", name, wait=60)

    done, _ = await start(bench, "sleep 600")
    assert done.call.arguments["timeout"] == 3600
    with pytest.raises(ToolError, match="the limit"):
        await start(bench, "sleep 600")


async def test_an_undo_ends_it_and_restores_what_it_wrote(bench):
    done, _ = await start(bench, f"{UNTIL_GO}; echo 1 >a; touch late; sleep 600")
    bench.put("go")
    await until((bench.root / "late").exists)

    await done.undo()
    assert list(bench.state()) == ["go"] and not sleepers(bench.root)


async def test_in_a_session_it_outlives_the_turn_and_an_undo_spares_a_persons_edits(bench):
    bench.change(session_id="session")
    done, _ = await start(bench, "sleep 600")
    await Terminal().close_resources(bench.tool_env)
    bench.change(run_id="next turn")
    assert "has been running" in await process(bench, "list")
    bench.put("mine", "by hand")

    await done.undo()
    assert (bench.root / "mine").exists() and not sleepers(bench.root)


async def test_a_contract_that_is_saved_meanwhile_stays_read_only_to_it(bench):
    job = bench.put("job.yaml", CONTRACT)
    _, name = await start(bench, f"{UNTIL_GO}; echo theirs >job.yaml")
    bench.put("draft", f"{CONTRACT}# mine\n").rename(job)
    bench.put("go")

    assert "exited with" in await process(bench, "poll", name, wait=60)
    assert job.read_text().endswith("# mine\n")


async def test_after_a_killed_worker_it_is_reaped_and_the_model_is_told_once(bench):
    bench.change(sandbox="none")
    with killed_worker(bench, command="sleep 600", background=True):
        wait_for(lambda: sleepers(bench.root))

    assert reap_orphans(bench.tool_env.settings) == 1 and not sleepers(bench.root)
    assert "(`sleep 600`) was lost" in (await bench.sh("echo hi")).text
    assert (await bench.sh("echo hi")).text == "hi"
    assert "was lost" in await process(bench, "list")


def test_a_run_ends_it_and_its_verifier_counts_its_files(user):
    user.model.script(
        call("terminal", command=f"{UNTIL_GO}; echo x >late.txt; sleep 600", background=True),
        say("Done.").held(gate := Gate()),
    )
    run = user.start(
        tools="terminal", authority={"alone": "terminal"}, verifier={"file": "late.txt"}
    )
    assert gate.reached.wait(60)
    (user.work / "go").touch()
    wait_for(lambda: sleepers(user.work) and (user.work / "late.txt").exists())
    gate.release()

    user.wait(run)
    assert not sleepers(user.work)


def test_the_new_schemas_are_small():
    specs = [tool.spec.model_dump() for tool in (ProcessTool(), ExecuteCode())]
    assert len(json.dumps(specs)) < 900
