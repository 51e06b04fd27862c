import asyncio
import os
import socket
import sys
import tempfile
import venv
from pathlib import Path

import psutil
import pytest

from perdure.tools.base import ToolError
from perdure.tools.sandbox import supervision
from perdure.tools.sandbox.bubblewrap import is_sandboxed, why_unavailable
from tests.support.waiting import eventually
from tests.support.workbench import CONTRACT, is_alive

WORKER = """
import asyncio, pathlib, sys
from tests.support.workbench import Workbench
asyncio.run(Workbench(pathlib.Path(sys.argv[1])).sh("setsid sleep 600 & touch started; wait"))
"""


@pytest.fixture(autouse=True)
def _insist_on_the_sandbox(bench):
    bench.change(sandbox="bubblewrap")


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


@pytest.mark.parametrize(
    ("workspace", "home"),
    [
        ("work", "home"),
        ("user/project", "user/.perdure"),
        ("user", "user/.perdure"),
        ("work", "work/var/perdure"),
        ("home/scratch", "home"),
        (".", "home"),
    ],
)
async def test_the_store_and_credentials_are_hidden_wherever_the_workspace_is(
    bench, workspace, home
):
    bench.change(workspace=bench.folder / workspace, home=bench.folder / home)
    secrets = [bench.home / "store.db", bench.user / ".ssh/key", bench.user / ".netrc"]
    for path in secrets:
        bench.put(path, "private")
    names = " ".join(map(str, secrets))
    done = await bench.sh(f"cat {names}; echo changed | tee {names} mine")
    assert "private" not in done.text
    assert [path.read_text() for path in secrets] == ["private"] * 3
    assert (bench.root / "mine").read_text() == "changed\n"


async def test_a_home_in_the_workspace_cannot_be_moved_away(bench):
    bench.change(home=bench.root / "var/perdure")
    assert "Read-only" in (await bench.sh("mv var elsewhere")).text


async def test_only_the_workspace_can_be_changed(bench):
    outside = bench.folder / "outside"
    paths = f"{outside} ~/a /var/tmp/a /run/a /usr/a ~/.cache/a /dev/a /dev/shm/a /tmp/a a"
    done = await bench.sh(f"for path in {paths}; do touch $path 2>&- && echo $path; done")
    assert done.text.split() == ["/dev/shm/a", "/tmp/a", "a"]
    assert not outside.exists()


async def test_a_file_cannot_be_moved_into_a_package_managers_folder(bench):
    bench.put("tax.pdf", "tax")
    bench.put(bench.user / ".cargo/registry/index")
    script = "for d in .m2 .cargo .gradle .yarn; do mkdir -p ~/$d && mv tax.pdf ~/$d/; done"
    assert "only the workspace" in (await bench.sh(script)).text
    assert (bench.root / "tax.pdf").read_text() == "tax"


async def test_cargo_builds_from_the_owners_downloads_until_it_can_fetch_its_own(bench):
    bench.put(bench.user / ".cargo/registry/index", "owner's")
    where = 'cat "${CARGO_HOME:-$HOME/.cargo}/registry/index"'
    assert (await bench.sh(where)).text == "owner's"
    bench.change(network=True)
    await bench.sh("mkdir -p $CARGO_HOME/registry; echo fetched > $CARGO_HOME/registry/index")
    bench.change(network=False)
    assert (await bench.sh(where)).text == "fetched"


async def test_shared_memory_works_and_lasts_like_tmp(bench):
    code = (
        "from multiprocessing import Pool, shared_memory as m; "
        "a = m.SharedMemory(create=True, size=9); a.buf[0] = 7; b = m.SharedMemory(a.name); "
        "print(Pool(1).map(abs, [-b.buf[0]])); a.unlink()"
    )
    assert (await bench.sh(f"echo kept > /dev/shm/a; python -c '{code}'")).text == "[7]"
    assert (await bench.sh("cat /dev/shm/a")).text == "kept"


@pytest.mark.parametrize("path", ["a", "script", "missing"])
async def test_the_workspace_looks_writable(bench, path):
    bench.put("a")
    bench.put("script", mode=0o555)
    done = await bench.sh(f"[ -w . ] && [ -w {path} ]")
    assert done.result.is_error == (path != "a")


async def test_without_a_supervisor_the_sandbox_protects_what_exists(bench, monkeypatch):
    monkeypatch.setattr(supervision, "why_unavailable", lambda _: "the kernel is too old")
    bench.put("job.yaml", CONTRACT)
    bench.put("tax.pdf", "tax")
    bench.put("will.pdf", "will")
    done = await bench.sh("mv tax.pdf /tmp; mv will.pdf /dev/shm; rm job.yaml")
    assert (bench.root / "job.yaml").exists()
    with pytest.raises(ToolError, match=r"tax\.pdf.* not known"):
        await done.undo()
    await done.tool.close_resources(bench.tool_env)
    assert bench.recovered() == {"tmp/tax.pdf": b"tax", "shm/will.pdf": b"will"}


async def test_a_command_has_no_capabilities_and_sees_no_other_process(bench):
    done = await bench.sh("grep CapEff /proc/self/status; echo /proc/[0-9]*")
    assert done.text == "CapEff:\t0000000000000000\n/proc/1 /proc/2"


@pytest.mark.parametrize("network", [False, True])
async def test_there_is_a_network_only_if_the_contract_allows_it(bench, listener, network):
    bench.change(network=network)
    done = await bench.sh(f"echo > /dev/tcp/127.0.0.1/{listener}")
    assert done.result.is_error is not network


async def test_name_service_is_configured_when_there_is_a_network(bench):
    bench.change(network=True)
    command = "cat /etc/resolv.conf /etc/hosts | cksum"
    assert (await bench.sh(command)).text == bench.by_hand(command).strip()


async def test_an_agents_socket_is_hidden_even_in_the_workspace(bench):
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX) as agent:
        agent.bind(f"{short}/agent")
        bench.environ["SSH_AUTH_SOCK"] = f"{short}/agent"
        bench.change(workspace=Path(short))
        assert (await bench.sh("[ -S agent ] || echo hidden")).text == "hidden"


@pytest.mark.parametrize("workspace", ["work", "user"])
async def test_toolchains_in_the_users_home_work_and_their_tokens_stay_hidden(bench, workspace):
    user = bench.user
    bench.put(user / ".pyenv/shims/snake", '#!/bin/sh\n"$HOME/.pyenv/versions/3/snake"', 0o755)
    bench.put(user / ".pyenv/versions/3/snake", "#!/bin/sh\necho snake", 0o755)
    bench.put(user / ".cargo/bin/crab", "#!/bin/sh\necho crab", 0o755)
    bench.put(user / ".cargo/credentials.toml", "private")
    bench.put(user / "apps/tool/bin/tool", "#!/bin/sh\ncat ~/apps/tool/lib/data", 0o755)
    bench.put(user / "apps/tool/lib/data", "tool\n")
    (user / ".cargo/bin/tool").symlink_to(user / "apps/tool/bin/tool")
    (user / ".current").symlink_to(".pyenv/shims")
    shims = ".current" if workspace == "work" else ".pyenv/shims"
    path = f"{user}/{shims}:{user}/.cargo/bin:{user}:{os.defpath}"
    bench.change(workspace=bench.folder / workspace, search_path=path)
    done = await bench.sh("snake; crab; tool; cat ~/.cargo/credentials.toml 2>/dev/null; true")
    assert done.text == "snake\ncrab\ntool"


async def test_a_virtual_environment_on_the_path_works(bench):
    venv.create(bench.user / "env", symlinks=True)
    bench.change(search_path=f"{bench.user}/env/bin:{os.defpath}")
    done = await bench.sh("python -c 'import json, sys; print(sys.prefix)'")
    assert done.text == f"{bench.user}/env"


async def test_a_link_that_the_model_puts_on_the_path_reveals_nothing(bench):
    secret = bench.put(bench.user / ".ssh/key", "private")
    bench.change(search_path=f"{bench.root}/bin:{os.defpath}")
    await bench.sh(f"ln -s {secret.parent} bin")
    assert "private" not in (await bench.sh(f"cat bin/key {secret}")).text


async def test_a_link_that_poses_as_a_toolchain_reveals_nothing(bench):
    bench.change(workspace=bench.user)
    bench.put(".ssh/key", "private")
    await bench.sh("ln -s .ssh .pyenv; mkdir .cargo; ln -s ../.ssh .cargo/registry")
    assert "private" not in (await bench.sh("cat .ssh/key .pyenv/key .cargo/registry/key")).text


async def test_files_can_be_renamed_across_a_folder_that_is_held_in_place(bench):
    bench.change(protected=(bench.put("scripts/check.sh"),))
    assert not (await bench.sh("touch a; ln a scripts/b")).result.is_error


async def test_git_works_in_a_linked_worktree_and_keeps_the_users_ignores(bench):
    bench.put(bench.user / ".config/git/ignore", "*.key\n")
    bench.by_hand("git init -q; git commit -q --allow-empty -m first; git worktree add -q ../tree")
    main = bench.root
    bench.change(workspace=bench.folder / "tree")
    done = await bench.sh("touch a a.key; git add -A; git commit -qm mine; git ls-files")
    assert done.text == "a"
    assert "Read-only" in (await bench.sh(f"touch {main}/.git/hooks/pre-commit")).text


async def test_a_git_file_that_the_model_wrote_opens_no_other_repository(bench):
    bench.by_hand("git init -q ../user/other")
    await bench.sh(f"echo 'gitdir: {bench.user}/other/.git' > .git")
    assert "No such file" in (await bench.sh("cat ~/other/.git/HEAD")).text


async def test_a_workspace_within_a_repository_can_read_its_history(bench):
    bench.by_hand("git init -q; git commit -q --allow-empty -m first")
    bench.change(workspace=bench.root / "jobs")
    assert (await bench.sh("git log --format=%s")).text == "first"


async def test_a_sandboxed_command_dies_with_its_worker(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("worker")
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-c", WORKER, folder, cwd=request.config.rootpath
    )
    try:
        await eventually((folder / "work/started").exists)
        family = psutil.Process(worker.pid).children(recursive=True)
    finally:
        worker.kill()
        await worker.wait()
    assert len(family) >= 3
    await eventually(lambda: not any(is_alive(process.pid) for process in family))


@pytest.mark.parametrize(
    ("bwrap", "reason"),
    [
        (None, "apt install bubblewrap"),
        ("#!/bin/sh\necho no namespaces >&2; exit 1", "no namespaces"),
    ],
)
async def test_without_a_working_bubblewrap_only_auto_runs_the_command(bench, bwrap, reason):
    if bwrap:
        bench.put(bench.folder / "bin/bwrap", bwrap, 0o755)
    bench.environ["PATH"] = str(bench.folder / "bin")
    assert reason in why_unavailable(bench.tool_env.settings)
    with pytest.raises(ToolError, match=reason):
        await bench.sh("echo ran")
    bench.change(sandbox="auto")
    assert not is_sandboxed(bench.tool_env)
    assert (await bench.sh("echo ran")).text == "ran"
