"""Undoing commits, branches and staged files."""

import pytest

from perdure.tools.base import ToolError
from perdure.tools.files.read_write import WriteFile
from tests.tools.sandbox.processes import supervisor_of

COMMIT = "git checkout -qb fix; echo run > a; echo new > c; git add -A; git commit -qm Fix"


@pytest.fixture
def repo(bench):
    bench.change(sandbox="bubblewrap", run_id="one")
    bench.by_hand("""
        git init -q -b main; mkdir src; echo one > a; echo two > src/b
        git add .; git commit -qm one
        git branch old; git tag v1; echo kept > a; git stash -q; git pack-refs --all
    """)
    return bench


def seen(repo):
    script = "git status -sb; git for-each-ref; git ls-files -s; git stash list; git worktree list"
    files = {path: entry for path, entry in repo.state().items() if not path.startswith(".git")}
    return repo.by_hand(f"{script}; cat .git/config; git fsck --no-dangling 2>&1"), files


@pytest.mark.parametrize(
    "command",
    [
        COMMIT,
        "git mv src lib; git commit -qam moved; git commit -q --amend -m again; git tag v2",
        "git remote add origin https://example.com/r.git; git branch -m trunk; git tag -d v1",
        "git branch -D old; git checkout -q --detach; git commit -q --allow-empty -m x; git gc -q",
        "echo run > a; git add a; git rm -q src/b",
        "git stash pop -q; echo x > src/b; git stash -q",
        "git checkout -qb x; echo x > a; git commit -qam x; git checkout -q old; echo y > a; "
        "git commit -qam y; ! git merge x",
        "git clone -q . copy; git worktree add -q tree; git init -q --bare bare.git",
        "rm -r .git/{HEAD,objects,refs,index,packed-refs}; git init; git add .; git commit -m x",
        "rm -r .git/objects .git/refs .git/index",
    ],
)
async def test_routine_git_works_and_is_undone(repo, command):
    before = seen(repo)
    done = await repo.sh(f"set -e; {command}")
    assert not done.result.is_error and "read-only" not in done.text, done.text
    planned = repo.plan(done)
    assert (await done.undo()).startswith(planned)
    assert seen(repo) == before


async def test_tests_a_branch_and_a_commit_are_undone_after_a_person_has_looked(repo):
    before = seen(repo)
    repo_tests = (
        "mkdir -p .pytest_cache/v; echo '*' > .pytest_cache/.gitignore; date > .pytest_cache/v/x"
    )
    calls = [await repo.do(WriteFile(), path="src/b", content="run"), await repo.sh(repo_tests)]
    calls.append(await repo.sh(COMMIT))
    repo.by_hand("touch .pytest_cache/v/x .pytest_cache/v/y; git status; git gc -q")

    planned = repo.plan(*calls)
    assert "HEAD (back to branch main)" in planned and '"Fix", branch fix' in planned
    assert "Left" not in planned
    for done in reversed(calls):
        await done.undo()
    assert seen(repo) == before
    repo.put("got.bundle", repo.recovered()["commits.bundle"])
    repo.by_hand("git reflog expire --expire=now --all; git gc -q --prune=now")
    assert repo.by_hand("git fetch -q got.bundle fix; git show FETCH_HEAD:c") == "new\n"


@pytest.mark.parametrize(
    ("person", "reason"),
    [
        ("git commit -q --allow-empty -m mine", "somebody else has moved branch fix since"),
        ("touch .git/index.lock", "git is busy"),
        ("git branch mine", "branch mine is built on it"),
        ("git update-ref refs/remotes/origin/fix HEAD", "remote branch origin/fix is built on it"),
        ("git checkout -q main; git worktree add -q ../other fix", "has checked out branch fix"),
    ],
)
async def test_a_commit_that_somebody_built_on_stays_with_its_files(repo, person, reason):
    calls = [await repo.do(WriteFile(), path="src/b", content="run"), await repo.sh(COMMIT)]
    repo.by_hand(person)
    before = seen(repo)
    assert reason in repo.plan(*calls) and "Restored" not in repo.plan(*calls)
    with pytest.raises(ToolError, match=reason):
        await calls[1].undo()
    if "worktree" not in person:
        with pytest.raises(ToolError, match="goes with a commit"):
            await calls[0].undo()
    assert seen(repo) == before


async def test_a_commit_that_the_same_command_pushed_stays(repo):
    repo.by_hand("git init -q --bare r.git; git remote add origin r.git; echo r.git > .gitignore")
    done = await repo.sh(f"{COMMIT}; git push -q origin fix")
    with pytest.raises(ToolError, match="origin/fix is built on it"):
        await done.undo()
    assert repo.by_hand("git log -1 --format=%s; git status -s") == "Fix\n"


async def test_changes_that_a_person_has_committed_stay(repo):
    calls = [await repo.do(WriteFile(), path="w", content="run"), await repo.sh("rm a; touch c d")]
    repo.by_hand("git add w a c; GIT_COMMITTER_DATE=$(date -Is -d '2 sec') git commit -qm mine")
    for done in reversed(calls):
        with pytest.raises(ToolError, match="somebody else has committed it since"):
            await done.undo()
    assert repo.by_hand("git status -s") == ""


async def test_a_persons_commit_and_staged_file_during_a_command_stay(repo):
    async with repo.paused("git branch run; touch r; git add r", "git tag run-tag") as command:
        repo.by_hand("touch p q; git add p; git commit -qm mine p; git add q")
    await command.result().undo()
    assert repo.by_hand("git log -1 --format=%s; git status -s; git tag; git branch").split() == [
        *("mine", "A", "q", "v1", "*", "main", "old")
    ]


async def test_a_branch_is_removed_after_a_person_has_switched_away(repo):
    before, done = seen(repo), await repo.sh(COMMIT)
    repo.by_hand("git checkout -q main")
    await done.undo()
    assert seen(repo) == before


async def test_a_new_repository_goes_whole_unless_a_person_has_used_it(bench):
    script = "git init -q {0}; cd {0}; touch a; git add a; git commit -qm first"
    calls = [await bench.sh(script.format("unused")), await bench.sh("cd unused; git tag later")]
    used = await bench.sh(script.format("used"))
    bench.by_hand("git -C unused status; git -C used commit -q --allow-empty -m mine")
    assert "Left" not in bench.plan(*calls)
    for done in reversed(calls):
        await done.undo()
    with pytest.raises(ToolError, match=r"Left .*used/\.git"):
        await used.undo()
    assert [path.name for path in bench.root.iterdir()] == ["used"]
    assert bench.by_hand("cd used; git log --format=%s; git status -s") == "mine\nfirst\n"


async def test_a_repository_that_was_moved_goes_back_whole(repo):
    repo.by_hand("git clone -q . sub; git -C sub config core.pager less")
    done = await repo.sh("mv sub moved")
    assert not done.result.is_error, done.text
    repo.by_hand("git -C moved status")
    await done.undo()
    assert repo.by_hand("ls; cd sub; git status -s; git config core.pager") == "a\nsrc\nsub\nless\n"


async def test_a_commit_in_a_linked_worktree_is_undone(repo):
    repo.by_hand("git worktree add -q ../tree")
    repo.change(workspace=repo.folder / "tree")
    before = repo.by_hand("git status -sb; git for-each-ref")
    await (await repo.sh(COMMIT)).undo()
    assert repo.by_hand("git status -sb; git for-each-ref") == before


async def test_a_lock_that_a_kill_leaves_behind_is_removed(repo):
    before = seen(repo)
    async with repo.paused(f"{COMMIT}; touch .git/index.lock .git/HEAD.lock") as command:
        supervisor_of(repo).kill()
    await command.result().undo()
    assert seen(repo) == before


async def test_a_file_that_no_commit_has_is_not_said_to_go_with_one(repo):
    done = await repo.sh("echo run > in; git add in; git commit -qm run; echo run > out")
    repo.by_hand("git commit -q --allow-empty -m mine")
    assert "in (it goes with a commit" in (plan := repo.plan(done))
    assert "out (the same command made a change in git that stays)" in plan


async def test_a_stash_stays_if_its_edits_cannot_be_put_back(repo):
    repo.by_hand("git stash clear; echo earlier >> a")
    done = await repo.sh("git stash -q")
    repo.by_hand("echo later >> a")
    with pytest.raises(ToolError, match="the stash"):
        await done.undo()
    assert "earlier" in repo.by_hand("git stash show -p") and "later" in repo.by_hand("cat a")
