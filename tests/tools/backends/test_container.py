"""Against a stand-in for the engine's client, which runs the command as it is, detached."""

import csv
import json
import os
import sys
from pathlib import Path

import pytest

from perdure.tools.backends.base import find_program
from perdure.tools.base import ToolError
from perdure.tools.files.read_write import WriteFile
from perdure.tools.shell.process import reap_orphans
from perdure.tools.shell.terminal import Terminal
from tests.support.commands import killed_worker, process, sleepers, use_backend
from tests.support.waiting import eventually, wait_for
from tests.support.workbench import CONTRACT

STAND_IN = f"""#!{sys.executable} -IS
import json, os, sys, time
here, words = os.path.dirname(sys.argv[0]), sys.argv[1:]
with open(here + "/calls", "a") as calls:
    print(json.dumps(words), file=calls)
if words[0] == "rm":
    os.killpg(int(open(f"{{here}}/{{words[-1]}}").read()), 9)
    sys.exit()
image = words.index("image")
options = dict(word.split("=", 1) for word in words[:image] if "=" in word)
ended, running = os.pipe()
if not os.fork():
    # Like a container, it is no descendant of the client and outlives it.
    if os.fork():
        os._exit(0)
    os.setsid()
    os.set_inheritable(running, True)
    with open(f"{{here}}/{{options['--name']}}", "w") as record:
        record.write(str(os.getpid()))
    os.chdir(options["--workdir"])
    program = options["--entrypoint"]
    os.execve(program, [program, *words[image + 1 :]], {{"PATH": os.defpath}})
os.close(running)
os.read(ended, 1)
"""


@pytest.fixture
def calls(bench):
    (folder := bench.folder / "bin").mkdir()
    for name in ("docker", "podman"):
        (folder / name).write_text(STAND_IN)
        (folder / name).chmod(0o755)
    # Nothing else, so that no real client can be found.
    bench.environ["PATH"] = str(folder)
    use_backend(bench, type="docker", image="image", memory="1g")
    return lambda: [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def mounts(words):
    return list(csv.reader(w.removeprefix("--mount=") for w in words if w.startswith("--mount=")))


async def test_a_container_is_confined_to_the_workspace_and_then_removed(bench, calls):
    bench.change(home=bench.root / "home")
    use_backend(bench, type="docker", image="image", memory="1g")
    job, top = bench.put('a,"b".yaml', CONTRACT), bench.root

    done = await bench.sh('echo "it\'s" | tee made')

    run, remove = calls()
    assert done.text == "it's" and await done.changes() == {"made": "it's\n"}
    assert {"--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges"} < {*run}
    assert {"--memory=1g", f"--user={os.getuid()}:{os.getgid()}", f"--name={remove[-1]}"} < {*run}
    [scratch] = top.glob("home/tmp/*/tmp")
    assert {"--read-only", "--env=HOME=/nonexistent"} < {*run}
    assert mounts(run) == [
        ["type=bind", f"source={scratch}", "target=/tmp"],
        ["type=bind", f"source={scratch.parent}/shm", "target=/dev/shm"],
        ["type=bind", f"source={top}", f"target={top}"],
        ["type=bind", f"source={job}", f"target={job}", "readonly"],
        ["type=tmpfs", f"target={top}/home"],
    ]
    with pytest.raises(ToolError, match=r"Left made .*who changed it is not known"):
        await done.undo()
    assert (top / "made").exists()


async def test_tmp_is_the_same_for_a_run_and_goes_to_the_trash_with_it(bench, calls):
    await bench.sh("true"), await bench.sh("true")
    [source] = {mounts(words)[0][1] for words in calls() if words[0] == "run"}
    (scratch := Path(source.removeprefix("source="))).joinpath("moved").write_text("only copy")

    await Terminal().close_resources(bench.tool_env)

    assert not scratch.exists()
    assert [each.read_text() for each in bench.home.glob("trash/run/*/tmp/*")] == ["only copy"]


async def test_it_is_ended_when_a_saved_contract_loses_its_read_only_mount(bench, calls):
    job = bench.put("job.yaml", CONTRACT)
    name = (await bench.sh("sleep 600", background=True)).result.receipt["process"]
    await eventually(lambda: sleepers(bench.root))
    bench.put("draft", f"{CONTRACT}# mine\n").rename(job)

    assert "job.yaml was replaced" in await process(bench, "poll", name, wait=60)
    assert job.read_text().endswith("# mine\n")


async def test_podman_with_the_network_and_the_file_tools_here(bench, calls):
    use_backend(bench, type="podman", image="image")
    bench.change(network=True)
    await bench.do(WriteFile(), path="a", content="here")

    assert (await bench.sh("cat a")).text == "here" and "--network=none" not in calls()[0]


async def test_a_time_out_removes_the_container(bench, calls):
    assert "time limit" in (await bench.sh("sleep 600", timeout=0.7)).text
    assert calls()[-1][:2] == ["rm", "--force"]
    wait_for(lambda: not sleepers(bench.root))


def test_the_next_worker_removes_the_container_of_a_killed_one(bench, calls):
    with killed_worker(bench, command="sleep 600"):
        wait_for(lambda: sleepers(bench.root))
    assert sleepers(bench.root)

    reap_orphans(bench.tool_env.settings)
    wait_for(lambda: not sleepers(bench.root))


async def test_a_client_in_the_workspace_is_never_run(bench):
    bench.environ["PATH"] = str(bench.put("bin/docker", "#!/bin/sh\n", 0o755).parent)
    bench.change(sandbox="docker")

    assert find_program(bench.tool_env, "docker") is None
    with pytest.raises(ToolError, match="`docker` is not on PATH"):
        await bench.sh("true")


async def test_credential_files_are_covered_and_the_homes_dot_folders_hidden(bench, calls):
    bench.change(workspace=bench.user)
    env = bench.put("app/.env", "DEBUG=1\nSHOP_KEY=planted-7f3a9c1e5b\n")
    bench.put(".ssh/config")
    await bench.sh("true")
    by_target = {f.removeprefix("target="): m for m in mounts(calls()[0]) for f in m}
    copy = Path(by_target[str(env)][1].removeprefix("source="))
    assert copy.read_text() == "DEBUG=1\nSHOP_KEY=perdure-masked-SHOP_KEY\n"
    assert by_target[str(bench.user / ".ssh")][0] == "type=tmpfs"
    assert f"source={bench.user / '.gitconfig'}" not in by_target[str(bench.user / ".gitconfig")]
