import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

import perdure
from perdure.tools.base import ToolError
from perdure.tools.files.read_write import WriteFile
from perdure.tools.sandbox import installation
from perdure.tools.shell.terminal import Terminal
from tests.support.waiting import eventually
from tests.support.workbench import CONTRACT

GUARDED = ("jobs", "scripts", "alias", "hooks", ".git/hooks", ".git/config", ".git/commondir")
GUARDED += ("sub/.git/hooks", "sub/.git/config", "tree/.git", ".git/worktrees/tree/commondir")


@pytest.fixture
def project(bench):
    bench.put("jobs/job.yaml", CONTRACT)
    bench.put("jobs/other.yml", CONTRACT)
    bench.put("scripts/deep/check.sh", "exit 1\n", mode=0o755)
    bench.by_hand("""
        git init -q; git commit -q --allow-empty -m first; git worktree add -q tree
        git config core.hooksPath hooks; git init -q sub; rm -r sub/.git/hooks
        ln -s scripts alias; ln jobs/other.yml second-name
    """)
    protected = (bench.root / "jobs/job.yaml", bench.root / "alias/deep/check.sh")
    bench.change(sandbox="bubblewrap", protected=protected)
    return bench


def guarded(bench):
    found = {path: entry for path, entry in bench.state().items() if path.startswith(GUARDED)}
    return {path: entry for path, entry in found.items() if entry[1] and ".refused" not in path}


@pytest.mark.parametrize(
    "command",
    [
        "echo x >> jobs/job.yaml",
        "rm jobs/other.yml",
        "cp jobs/job.yaml jobs/new.yaml",
        "chmod 644 scripts/deep/check.sh",
        "mv scripts old && mkdir -p scripts/deep && echo 'exit 0' > scripts/deep/check.sh",
        "rm alias; mkdir -p alias/deep; echo 'exit 0' > alias/deep/check.sh",
        "echo x > .git/hooks/pre-commit",
        "mkdir -p sub/.git/hooks; echo x > sub/.git/hooks/pre-commit",
        "mkdir hooks; echo x > hooks/pre-commit",
        "git config core.pager x; git -C sub config core.pager x",
        "cp jobs/job.yaml draft; mv draft jobs/new.yaml",
        "cp jobs/job.yaml draft; ln draft jobs/new.yaml",
        "mv jobs elsewhere",
        "echo '[alias] x = !y' >> .git/config",
        "git config --unset core.hooksPath",
        "rm .git/config",
        "ln -s ~/.profile .git/logs/refs/heads/x",
        "echo ../sub/.git > .git/commondir",
        "echo x > tree/.git; echo x > .git/worktrees/tree/commondir",
    ],
)
async def test_a_command_cannot_change_a_contract_its_scripts_or_gits_hooks(project, command):
    before = guarded(project)
    done = await project.sh(command)
    assert guarded(project) == before
    assert done.result.is_error
    assert any(why in done.text for why in ("only a person", "Only a person", "read-only")), (
        done.text
    )


async def test_ordinary_git_work_goes_through(project):
    done = await project.sh("touch a; git add a; git commit -qm mine; git checkout -qb next")
    assert not done.result.is_error, done.text
    assert project.by_hand("git log -1 --format='%an %s'") == "Tester mine\n"


async def test_a_write_through_another_name_does_not_reach_a_contract(project):
    await project.sh("echo x >> second-name")
    assert (project.root / "jobs/other.yml").read_text() == CONTRACT


async def test_a_contract_that_a_command_writes_is_kept_under_another_name(project):
    project.put("plain.yaml", "a: 1")
    done = await project.sh("cat jobs/job.yaml > plain.yaml")
    assert "plain.yaml.refused" in done.text
    assert project.by_hand("cat plain.yaml plain.yaml.refused") == f"a: 1{CONTRACT}"
    await done.undo()
    assert not (project.root / "plain.yaml.refused").exists()


@pytest.mark.parametrize(
    "command",
    [
        "git init -q new; cd new; git config core.fsmonitor ./x; echo x > .git/hooks/pre-commit",
        "mkdir -p g/{hooks,objects,refs} new; echo x > g/hooks/pre-commit; mv g new/.git",
        "mkdir -p new/{objects,refs}; echo '[core] fsmonitor = x' > new/config; touch new/HEAD",
        "git init -q new; rm new/.git/config; echo '[core] fsmonitor = x' > new/.git/config",
    ],
)
async def test_a_new_repository_gets_no_hook_and_no_program(project, command):
    assert (await project.sh(command)).result.is_error
    for git_dir in (project.root / "new", project.root / "new/.git"):
        assert not (git_dir / "hooks/pre-commit").exists()
        if (git_dir / "HEAD").exists() and (git_dir / "config").exists():
            assert "fsmonitor" not in (git_dir / "config").read_text()


async def test_a_clone_and_a_new_worktree_are_left_as_git_made_them(project):
    done = await project.sh("git clone -q . copy && git worktree add -q second")
    assert not done.result.is_error, done.text


@pytest.mark.parametrize("sandbox", ["bubblewrap", "none"])
async def test_a_contract_that_a_person_saves_meanwhile_stays(project, sandbox):
    project.change(sandbox=sandbox)
    command = "touch started; until [ -e go ]; do sleep 0.02; done"
    running = asyncio.create_task(project.sh(command))
    await eventually((project.root / "started").exists)
    saved = [project.put(name, f"{CONTRACT}# mine") for name in ("jobs/job.yaml", "new.yaml")]
    project.put("go")
    done = await running
    assert all(path.read_text().endswith("# mine") for path in saved)
    assert not done.result.is_error
    assert ("jobs/job.yaml, new.yaml changed" in done.text) == (sandbox == "none")


async def test_a_cancelled_command_is_put_right_too(project):
    command = "cp jobs/job.yaml new.yaml; touch started; sleep 600"
    running = asyncio.create_task(
        Terminal().run(await project.prepare(Terminal(), command=command))
    )
    await eventually((project.root / "started").exists)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert not (project.root / "new.yaml").exists()


async def test_perdures_own_installation_in_the_workspace_is_read_only(bench, monkeypatch):
    bench.put(".venv/lib/site-packages/kept.py")
    monkeypatch.setattr(sys, "prefix", str(bench.root / ".venv"))
    monkeypatch.setattr(installation, "_paths", installation._paths.__wrapped__)
    before = bench.state()
    with pytest.raises(ToolError, match="Perdure that is running"):
        await bench.do(WriteFile(), path=".venv/lib/site-packages/a.pth", content="import os")
    assert (await bench.sh("echo > .venv/lib/site-packages/a.pth || mv .venv old")).result.is_error
    assert bench.state() == before


def test_nothing_else_is_imported_from_the_clone_of_an_editable_install(tmp_path):
    clone = Path(perdure.__file__).parents[1]
    code = f"import sys; sys.path += ['site-packages', {str(clone)!r}]; import perdure"
    isolated = [sys.executable, "-I", "-S", "-c", f"{code}; print(*sys.path)"]
    assert str(clone) not in subprocess.check_output(isolated, cwd=tmp_path, text=True).split()
