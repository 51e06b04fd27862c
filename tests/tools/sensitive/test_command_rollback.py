"""A command that lacks a sensitive file happens whole or not at all."""

from dataclasses import replace

import pytest

from perdure.activities.tools.authorization import with_files
from perdure.policy.provenance import instructions
from perdure.tools.base import ToolError
from perdure.tools.sensitive import inventory
from perdure.tools.shell.background import Processes
from perdure.tools.shell.command_tools import ExecuteCode
from perdure.tools.shell.terminal import Terminal
from tests.support.waiting import eventually
from tests.support.workbench import CONTRACT
from tests.tools.sensitive.test_sensitive_files import ENV, SECRET, allow

GIT_STATE = "git status -sb; git for-each-ref; git stash list; git ls-files -s; cat .git/config"


@pytest.fixture
def repo(bench):
    """A tracked `.env` that its owner has edited, ignored ones, and a second branch."""
    bench.put(".env", ENV)
    bench.put(".gitignore", "*/.env\n")
    for name in ("svc/.env", "build/.env"):
        bench.put(name, f"APP_KEY={SECRET}\n")
    for name in ("a.py", "svc/m.py", "build/o", ".vscode/tasks.json"):
        bench.put(name, "{}\n")
    bench.by_hand(
        """git init -qb main; git add .; git commit -qm first; git checkout -qb other
        echo 2 >> .vscode/tasks.json; echo z > z.py; git add .; git commit -qm second
        git checkout -q main; echo PORT=81 >> .env; echo mine >> a.py"""
    )
    return bench


def state(bench):
    files = {name: each for name, each in bench.state().items() if not name.startswith(".git/")}
    return files, bench.by_hand(GIT_STATE)


async def again(bench, done):
    """The same call as the worker makes it, once a person has approved it."""
    arguments = await with_files(done.tool, done.call, None)
    call = replace(done.call, arguments=arguments, needs_approval=True)
    result = await done.tool.run(replace(call, prepared=await done.tool.prepare(call)))
    assert not result.is_error, result.text
    return arguments["sensitive_files"]


def after_untrusted_text(bench):
    bench.change(instruction_globs=instructions.globs(bench.tool_env))


@pytest.mark.parametrize(
    ("command", "needed", "proof"),
    [
        ("git commit -qam work", ".env", f"git show HEAD:.env | grep {SECRET}"),
        ("git stash -u", ".env", f"git show stash:.env | grep {SECRET}; git stash pop"),
        ("git checkout other", ".vscode/tasks.json", "git diff --quiet .vscode; test -e z.py"),
        ("cp -a svc service", "svc/.env", "cmp svc/.env service/.env"),
        ("tar czf all.tgz svc", "svc/.env", f"tar xOf all.tgz | grep {SECRET}"),
        ("rm -rf build", "build/.env", "test ! -e build"),
    ],
)
async def test_it_is_undone_and_then_asks_for_the_file(repo, command, needed, proof):
    before = state(repo)
    done = await repo.sh(command)
    assert done.result.is_error and "call the same command again" in done.text
    assert state(repo) == before and await done.changes() == {}
    assert await again(repo, done) == [needed]
    repo.by_hand(proof)


async def test_code_asks_in_the_same_way(bench):
    bench.put("svc/.env", ENV)
    code = "import shutil; shutil.make_archive('all', 'zip', 'svc')"
    done = await bench.do(ExecuteCode(), code=code)
    assert "masked copy of svc/.env in all.zip" in done.text
    assert not (bench.root / "all.zip").exists()
    assert await again(bench, done) == ["svc/.env"]


async def test_no_placeholder_is_pushed_or_passed_through_a_filter(repo):
    repo.by_hand("git init -q --bare far.git; echo far.git >> .git/info/exclude")
    await repo.sh("git commit -qam work; git push -q far.git main")
    assert "work" not in repo.by_hand("git -C far.git log --all --oneline")
    repo.by_hand("git config filter.r.clean rev; echo '.env filter=r' > .git/info/attributes")
    before = state(repo)
    assert "placeholders" in (await repo.sh("git commit -qam work")).text
    assert state(repo) == before


async def test_ordinary_work_beside_a_masked_file_stays(repo):
    repo.put("notes.md", "It says perdure-masked-SHOP_KEY.\n")
    script = "cat .env > test.log; sed -i s/It/He/ notes.md; git diff; git commit -qm a a.py"
    done = await repo.sh(script)
    assert not done.result.is_error and "He says" in (repo.root / "notes.md").read_text()
    assert "sensitive_files" not in await with_files(done.tool, done.call, None)


async def test_a_background_command_is_undone_when_it_ends_but_not_when_it_is_stopped(bench):
    bench.put("svc/.env", ENV)
    processes = Processes(bench.tool_env)
    done = await bench.sh("cp -a svc one", background=True)
    assert (await processes.wait(done.result.receipt["process"], 60)).failed
    done = await bench.sh("cp -a svc two; touch ready; sleep 100", background=True)
    await eventually((bench.root / "ready").exists)
    await processes.stop(done.result.receipt["process"])
    assert sorted(bench.state()) == ["ready", "svc", "svc/.env", "two"]


async def test_a_checkout_that_would_change_a_contract_is_undone(bench):
    bench.put("job.yaml", CONTRACT)
    bench.by_hand(
        """git init -qb main; git add .; git commit -qm first; git checkout -qb other
        echo '# more' >> job.yaml; git commit -qam second; git checkout -q main"""
    )
    before = state(bench)
    assert "was undone" in (await bench.sh("git checkout other")).text
    assert state(bench) == before


async def test_a_folder_moves_with_its_credential_file_which_stays_masked(repo, monkeypatch):
    monkeypatch.setattr(inventory, "QUICK_SCAN", 1)
    repo.change(run_id="run")
    moved = await repo.sh("git mv svc service; grep -c planted service/.env; ls")
    assert not moved.result.is_error and "0" in moved.text.splitlines()
    assert "0" in (await repo.sh("grep -c planted s*/.e*")).text.splitlines()
    assert SECRET in (repo.root / "service/.env").read_text()


@pytest.mark.parametrize("target", ["node_modules", "open"])
async def test_it_does_not_move_to_where_the_file_is_not_covered(bench, target):
    bench.put("svc/.env", ENV)
    allow(bench, sensitive_files=["open/*"])
    assert "needs approval for svc/.env" in (await bench.sh(f"mv svc {target}")).text
    assert (bench.root / "svc/.env").exists()


async def test_a_masked_backup_does_not_replace_the_file(bench):
    file = bench.put(".env", ENV)
    await bench.sh("cp .env /tmp/backup")
    call = await bench.prepare(Terminal(), command="cp /tmp/backup .env", sensitive_files=[".env"])
    assert "placeholders" in (await Terminal().run(replace(call, needs_approval=True))).text
    assert file.read_text() == ENV
    bench.put("backup", "A_KEY=perdure-masked-A_KEY")
    call = await bench.prepare(Terminal(), command="mv backup .env", sensitive_files=[".env"])
    with pytest.raises(ToolError, match="masked copy"):
        await Terminal().run(replace(call, needs_approval=True))


async def test_after_untrusted_text_instructions_ask_in_any_folder(bench):
    after_untrusted_text(bench)
    planted = ["sub/AGENTS.md", "HERMES.md", ".hermes.md"]
    done = await bench.sh(f"mkdir sub; touch built {' '.join(planted)}; ln -s . sub/.claude")
    assert bench.state() == {}
    assert await again(bench, done) == [*planted, "sub/.claude"]


async def test_after_untrusted_text_routine_git_works_and_a_new_destination_asks(bench):
    bench.put("AGENTS.md", "Use tabs.")
    bench.by_hand(
        """git init -qb main; git add .; git commit -qm first; git remote add origin .
        git update-ref refs/remotes/origin/x main"""
    )
    assert not (await bench.sh("git remote add mine /mine")).result.is_error
    after_untrusted_text(bench)
    routine = """set -e; git checkout -qb x --track origin/x; git branch -m y; git clone -q . copy
        mkdir -p node_modules/a; touch node_modules/a/AGENTS.md"""
    assert not (await bench.sh(routine)).result.is_error
    before = state(bench)
    for command in (
        "git config branch.main.remote /far",
        "git config branch.y.remote mine",
        "git config remote.origin.url /far",
        "git remote add up /far; git config branch.main.remote up",
    ):
        done = await bench.sh(command)
        assert state(bench) == before, command
    assert await again(bench, done) == [".git/config"]


async def test_a_file_that_is_moved_to_tmp_can_be_recovered(bench):
    bench.put("papers/tax.pdf", "The only copy")
    bench.put("old.txt", "Deleted")
    said = (await bench.sh("mv papers/tax.pdf /tmp/; rm old.txt")).text
    assert "moved papers/tax.pdf to the sandbox's own /tmp" in said and "perdure recover" in said
    await Processes(bench.tool_env).erase()
    assert bench.recovered() == {"papers/tax.pdf": b"The only copy"}


async def test_a_copy_that_outlives_the_real_file_does_not_take_its_place(bench):
    bench.put("svc/.env", f"APP_KEY={SECRET}\n")
    await bench.sh("cp -a svc /tmp/bak")
    bench.by_hand("rm -r svc")
    done = await bench.sh("cp -a /tmp/bak svc")
    assert done.result.is_error and "placeholders" in done.text
    assert not (bench.root / "svc/.env").exists()


@pytest.mark.parametrize("command", ["git diff main prod", "git log -p prod", "git show prod:.env"])
async def test_secrets_in_other_versions_of_a_file_are_masked(bench, command):
    bench.by_hand(
        """git init -qb main; echo DEBUG=true > .env; git add .; git commit -qm one
        git checkout -qb prod; echo DB_PASSWORD=hunter2hunter2 >> .env; echo KEY=kept1234 > a.txt
        git add .; git commit -qm two; git checkout -q main"""
    )
    text = (await bench.sh(command)).text
    assert "DB_PASSWORD=[secret:DB_PASSWORD]" in text and "DEBUG=true" in text
    assert ("kept1234" in text) == ("show" not in command)
