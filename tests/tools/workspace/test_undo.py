"""Undoing what commands and file tools did to files, beside a person and other runs."""

import asyncio
import os
import shutil
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import pytest

from perdure.tools.base import ToolError
from perdure.tools.files.read_write import WriteFile
from perdure.tools.shell.terminal import Terminal
from perdure.tools.workspace.changes import restore, storage, trash
from tests.support.waiting import eventually
from tests.tools.sandbox.processes import supervisor_of, supervisors


@pytest.fixture
def project(bench):
    bench.change(sandbox="bubblewrap", run_id="one")
    bench.by_hand(r"""
        mkdir -p src/deep empty; echo one > src/a; echo two > src/deep/b; ln -s src/a link
        printf 'one\nmore\n' > longer
        printf 'x\r\ny\n\0' > bytes; echo KEY=1 > .hidden; chmod 600 .hidden
        echo odd > $'new\nline \xff'
    """)
    return bench


def saved_bytes(bench):
    return sum(path.stat().st_size for path in bench.home.glob("undo/saved/*"))


@pytest.mark.parametrize(
    "command",
    [
        "echo changed > src/a; echo > bytes; mkdir -p x/y; touch x/y/z",
        "rm -rf ./* .hidden",
        "chmod 755 src/a .hidden; chmod 500 src/deep",
        "ln -sf bytes link; ln -s nowhere dangling; mkfifo pipe",
        "rm -r src; echo file > src; rm bytes; mkdir bytes; touch bytes/x",
        "mv src moved; ln -s moved src; rm link; mkdir link",
        "mv src/a t; mv bytes src/a; mv t bytes",
        "mv bytes t; mkdir bytes; mv t bytes/in; mv src/a t; rm -r src; mv t src",
        "cp -p src/a /tmp/a; echo ONE > src/a; touch -r /tmp/a src/a",
        "mkdir -p locked/in; touch locked/in/x; chmod -R a-w locked",
        "echo more >> src/a; mv src/a b; echo more >> bytes; truncate -s 1 .hidden",
        "mv longer src/a",
        "ln -f longer src/a",
        "rmdir empty; git init -q r; mkdir __pycache__",
        "for n in 1 2 3 4 5 6 7 8; do timeout 0.02 sh -c 'while :; do : > f; done' || :; done",
        "ln src/a twin; echo through >> twin; rm src/a; echo via > link",
        "exec > bytes; echo again > /dev/stdout; sed -i s/two/2/ src/deep/b",
        "python3 -c \"import os; os.rename('src', 'lib')\"; cp -a lib copy",
        "tar c src link | tar xC empty; cp -a src/. .",
        "python3 -c \"import socket; socket.socket(socket.AF_UNIX).bind('src/socket')\"",
    ],
)
async def test_undo_restores_the_workspace_exactly_and_can_be_repeated(project, command):
    before = project.state()
    done = await project.sh(f"set -e; {command}")
    assert not done.result.is_error, done.text
    assert project.state() != before
    for _ in range(2):
        await done.undo()
        assert project.state() == before


async def test_a_large_file_that_was_moved_is_moved_back_and_never_copied(project):
    project.by_hand("truncate -s 101M video.mp4")
    inode = (project.root / "video.mp4").stat().st_ino
    done = await project.sh("mkdir archive && mv video.mp4 archive/")
    assert saved_bytes(project) == 0
    assert (
        await done.undo() == "Restored video.mp4 (back from archive/video.mp4). Removed archive/."
    )
    assert (project.root / "video.mp4").stat().st_ino == inode


async def test_a_large_file_that_was_deleted_comes_back(project):
    project.by_hand("truncate -s 101M video.mp4; echo end >> video.mp4")
    await (await project.sh("rm video.mp4")).undo()
    assert project.by_hand("tail -c 4 video.mp4") == "end\n"


async def test_a_moved_file_stays_if_its_old_place_is_taken(project):
    done = await project.sh("mv src/a b")
    project.put("src/a", "mine")
    with pytest.raises(ToolError, match=r"b \(it cannot be moved back to src/a"):
        await done.undo()
    assert project.by_hand("cat src/a b") == "mineone\n"


async def test_a_write_outside_the_workspace_fails_and_the_model_is_told_why(project):
    project.change(workspace=project.user / "Downloads")
    project.put("tax.pdf", "tax")
    for target in ("~/Documents", "../Documents", "/var/tmp/Documents", project.folder / "beside"):
        done = await project.sh(f"mkdir -p {target} && mv tax.pdf {target}/")
        assert done.result.is_error and "ran in a sandbox" in done.text
    assert (project.root / "tax.pdf").read_text() == "tax"
    assert "only the workspace and /tmp" in Terminal().spec.description


async def test_tmp_lasts_for_the_run_and_a_file_moved_there_can_be_undone(project):
    done = await project.sh("mv src/a /tmp/kept")
    assert (await project.sh("cat /tmp/kept")).text == "one"
    await Terminal().close_resources(project.tool_env)
    assert (await project.sh("cat /tmp/kept")).result.is_error
    await done.undo()
    assert (project.root / "src/a").read_text() == "one\n"


async def test_what_others_save_while_a_command_runs_stays(project):
    async with project.paused("echo run | tee own shared", "echo run >> src/a") as command:
        project.by_hand("echo mine | tee -a shared src/a thesis.md; git init -q new; rm bytes")
        project.change(run_id="two")
        await project.sh("echo other > report.md")
    done = command.result()
    assert set(await done.changes()) == {"own", "shared", "src/a"}
    with pytest.raises(ToolError, match=r"Restored src/a\. Removed own\. Left shared"):
        await done.undo()
    assert project.by_hand("cat shared src/a thesis.md report.md").split() == [
        *("run", "mine", "one", "mine", "mine", "other")
    ]
    assert (project.root / "new/.git/HEAD").exists() and not (project.root / "bytes").exists()


async def test_a_persons_file_goes_back_to_a_folder_that_the_command_made(project):
    async with project.paused("mkdir out", "mv out renamed") as command:
        project.put("out/mine", "mine")
    await command.result().undo()
    assert (project.root / "out/mine").read_text() == "mine"
    assert not (project.root / "renamed").exists()


async def test_a_file_that_a_person_writes_while_the_command_has_it_open_stays(project):
    async with project.paused("exec 3>> src/a; echo run >&3") as command:
        project.by_hand("echo mine >> src/a")
    with pytest.raises(ToolError, match="while the command ran"):
        await command.result().undo()
    assert (project.root / "src/a").read_text() == "one\nrun\nmine\n"


async def test_later_edits_stay_and_the_plan_says_so_first(project):
    done = await project.sh("echo run | tee src/a src/deep/b made; mkdir d; touch d/x; rm .hidden")
    project.by_hand("echo mine | tee src/a made d/theirs .hidden")
    planned = project.plan(done)
    with pytest.raises(ToolError) as error:
        await done.undo()
    assert str(error.value).startswith(planned)
    assert planned.startswith("Restored src/deep/b. Removed d/x. Left .hidden (somebody else")
    assert project.by_hand("cat src/a made d/theirs .hidden src/deep/b") == "mine\n" * 4 + "two\n"
    assert project.recovered()["earlier-versions/src/a"] == b"one\n"


async def test_what_an_undo_displaces_can_be_got_back_for_thirty_days(project, monkeypatch):
    calls = [await project.sh(f"echo {word} | tee src/a new") for word in ("first", "last")]
    for done in reversed(calls):
        assert "perdure recover one" in await done.undo()
    now = time.time_ns()
    for days, expected in ((29, {"new": b"last\n", "new.~1~": b"first\n"}), (31, {})):
        monkeypatch.setattr(time, "time_ns", lambda days=days: now + days * 86400 * 10**9)
        trash.expire(project.tool_env.settings)
        assert {k: v for k, v in project.recovered().items() if "new" in k} == expected


@pytest.mark.parametrize("tool", ["terminal", "write_file"])
async def test_a_file_that_later_runs_wrote_again_alike_stays(project, tool):
    calls = []
    for run in ("one", "two"):
        project.change(run_id=run)
        write = (
            project.do(WriteFile(), path="digest.md", content="same")
            if tool != "terminal"
            else project.sh("printf same > digest.md")
        )
        calls.append(await write)
        await asyncio.sleep(0.02)  # Older kernels count a file's time in ticks.
    with pytest.raises(ToolError, match=r"Left digest\.md"):
        await calls[0].undo()
    assert (project.root / "digest.md").read_text() == "same"
    for done in reversed(calls):
        await done.undo()
    assert not (project.root / "digest.md").exists()


async def test_only_what_a_command_displaces_is_kept_and_compressed(project):
    project.put("big.log", os.urandom(5_000_000))
    project.put("key.pem", os.urandom(3000))
    project.put("text", "line\n" * 100_000)
    before = project.state()
    calls = [await project.sh(command) for command in ("ls; cat key.pem", "echo x >> big.log")]
    assert saved_bytes(project) == 0
    calls.append(await project.sh("rm text"))
    assert 0 < saved_bytes(project) < 10_000
    for done in reversed(calls):
        await done.undo()
    assert project.state() == before


async def test_old_undo_data_makes_room_and_recent_data_does_not(project):
    (project.home / "config.yaml").write_text("retention: {undo_size: 15KB}")
    for name in "ab":
        project.put(name, os.urandom(10_000))
    first, refused = await project.sh("rm a"), await project.sh("rm b")
    assert refused.result.is_error and "retention.undo_size" in refused.text
    assert (project.root / "b").exists()

    for path in project.home.glob("undo/saved/*"):
        os.utime(path, (0, 0))
    storage._usage.clear()
    assert not (await project.sh("rm b")).result.is_error
    assert saved_bytes(project) < 15_000
    with pytest.raises(ToolError, match="undo data of this call has been removed"):
        await first.undo()


async def test_with_too_little_room_a_call_is_refused_before_it_starts(project, monkeypatch):
    project.by_hand("truncate -s 80M large")
    usage = shutil.disk_usage(project.home)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=58_000_000))
    assert "large" in (await project.sh("ls")).text
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=5_000_000))
    with pytest.raises(ToolError, match="only 5 MB free"):
        await project.prepare(Terminal(), command="rm large")


async def test_a_home_on_another_file_system_keeps_copies(project):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as home:
        project.change(home=Path(home))
        before = project.state()
        await (await project.sh("rm src/a; echo new | tee bytes made; git init -q r")).undo()
        assert project.state() == before
        assert {"bytes", "made", "r/.git/HEAD"} <= project.recovered().keys()


@pytest.mark.parametrize("signal", ["terminate", "kill"])
async def test_a_command_that_is_cut_off_is_undone_with_no_receipt(project, signal):
    before = project.state()
    script = "rm bytes; mv src/deep d; exec 3> src/a 4> new; echo half | tee /dev/fd/4 >&3"
    async with project.paused(script) as command:
        getattr(supervisor_of(project), signal)()
    await Terminal().undo(command.result().call, None, "undo")
    assert project.state() == before


async def test_an_undo_that_is_cut_off_can_be_repeated(project, monkeypatch):
    before = project.state()
    done = await project.sh("mv src/a t; mv bytes src/a; mv t bytes; rm .hidden; mkdir .hidden")

    def die(*_):
        raise KeyError("killed")

    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(restore.Restorer, "_put_back", die)
        await done.undo()
    assert "Left" not in project.plan(done)
    await done.undo()
    assert project.state() == before


async def test_undo_never_writes_through_a_symlink(project):
    done = await project.sh("rm src/deep/b")
    project.by_hand("rmdir src/deep; ln -s ../../user src/deep")
    with pytest.raises(ToolError, match="src/deep/b"):
        await done.undo()
    assert not (project.user / "b").exists()


async def test_a_write_does_not_reach_a_files_other_names(project):
    os.link(project.root / "src/a", project.user / "outside")
    await project.sh("echo more >> src/a")
    assert (project.user / "outside").read_text() == "one\n"
    assert (project.root / "src/a").read_text() == "one\nmore\n"


async def test_a_server_sees_a_persons_edits_and_its_own_files_are_undone(project):
    script = "echo $$ > pid; until grep -q mine src/a; do sleep 0.02; done; touch seen; sleep 600"
    done = await project.sh(script, background=True)
    await eventually((project.root / "pid").exists)
    project.put("src/a", "mine")
    await eventually((project.root / "seen").exists)
    assert "Removed pid, seen." in await done.undo()
    assert (project.root / "src/a").read_text() == "mine"
    assert not supervisors(project)


async def test_a_virtual_environment_and_npm_work_and_are_removed(project):
    project.put("lib/package.json", '{"name": "lib", "version": "1.0.0", "bin": "run.js"}')
    project.put("lib/run.js", "#!/usr/bin/env node\nconsole.log('ran')")
    project.put("package.json", "{}")
    npm = "; npm install --offline --no-audit --install-links ./lib; node_modules/.bin/lib"
    before = project.state()
    done = await project.sh(
        "set -e; python3 -m venv --without-pip v; v/bin/python -c 'print(\"ran\")'"
        + npm * bool(shutil.which("npm"))
    )
    assert not done.result.is_error and done.text.endswith("ran"), done.text
    await done.undo()
    assert project.state() == before


async def test_without_a_sandbox_changes_are_listed_and_stay(project):
    project.change(sandbox="none")
    assert "not undone" in await (await project.sh("true")).undo()
    done = await project.sh("echo run > src/a; mv bytes moved")
    after = project.state()
    with pytest.raises(ToolError, match=r"Left bytes .*who changed it is not known.* src/a"):
        await done.undo()
    assert project.state() == after


async def test_missing_undo_data_is_named_and_costs_only_the_old_undos(project):
    done = await project.sh("rm src/a")
    shutil.rmtree(project.home / "undo")
    with pytest.raises(ToolError, match="undo data is missing"):
        await done.undo()
    await (await project.sh("rm .hidden")).undo()
    assert (project.root / ".hidden").read_text() == "KEY=1\n"


async def test_a_file_that_a_persons_program_still_holds_open_is_left(bench):
    with bench.put("app.log", "first\n").open("a") as log:
        async with bench.paused("exec 3>> app.log; echo run >&3") as task:
            print("person", file=log, flush=True)
        with pytest.raises(ToolError, match=r"app\.log"):
            await task.result().undo()
    assert (bench.root / "app.log").read_text() == "first\nrun\nperson\n"


async def test_the_model_is_told_of_a_change_that_the_sandbox_does_not_make(bench):
    mode = bench.root.stat().st_mode
    assert "keeps its permissions" in (await bench.sh("chmod 701 .")).text
    assert bench.root.stat().st_mode == mode


async def test_an_archive_of_another_owners_files_is_unpacked(bench):
    bench.by_hand("echo a > a; tar cf a.tar --owner=4321 --group=4321 a; rm a")
    assert not (await bench.sh("tar xf a.tar")).result.is_error
    assert (bench.root / "a").read_text() == "a\n"


async def test_the_trash_counts_towards_the_limit_and_is_never_removed_to_make_room(bench):
    (bench.home / "config.yaml").write_text("retention: {undo_size: 15KB}")
    await (await bench.sh("head -c 20000 /dev/urandom > download")).undo()
    with pytest.raises(ToolError, match="perdure prune --trash"):
        await bench.sh("touch more")
    assert list(bench.recovered()) == ["download"] and not bench.state()

    trash.expire(bench.tool_env.settings, timedelta(0))
    assert not (await bench.sh("touch more")).result.is_error
