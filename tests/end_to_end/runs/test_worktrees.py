"""`worktree`: a run leaves a branch or nothing, and never touches the owner's checkout."""

import json

import pytest

from tests.support.model_server import Gate, call, say
from tests.support.repository import Repository
from tests.support.user import states, ticket_action, titles
from tests.support.waiting import wait_for

WRITE = call("write_file", path="new.py", content="new\n")
FAILING = {"verifier": {"report": {"contains": "never said"}}, "recovery": {"repairs": 0}}


def shell(command):
    return call("terminal", command=command)


def job(**fields):
    tools = {"tools": ["files", "terminal"], "authority": {"alone": "terminal"}}
    return {"workspace": "repo", "worktree": True, **tools, **fields}


def trash(user, run):
    found = (user.home.path / "trash" / run["id"]).rglob("*")
    return {path.name: path for path in found if path.is_file()}


@pytest.fixture
def repo(user):
    repo = Repository(user.work / "repo")
    yield repo
    assert not (repo.path / ".git/worktrees").exists()
    for run in user.json("runs", "list"):
        assert not list(user.home.path.glob(f"worktrees/*{run['id']}*"))


def test_a_run_leaves_a_branch_and_nothing_of_the_owners_changes(user, repo):
    repo.git("branch", "other")
    (repo.path / "app.py").write_text("stashed\n")
    repo.git("stash")
    (repo.path / "app.py").write_text("unsaved\n")
    before = repo.state()
    user.model.script(
        shell("echo fixed > app.py && git commit -qam Fix && git branch --show-current"),
        shell(
            "echo more >> app.py; git branch -f other; git update-ref refs/heads/main HEAD; "
            "git stash; git stash drop; git tag v1; git config user.name Model; git gc -q; "
            "cd $(git rev-parse --git-common-dir); echo x > HEAD; rm -rf objects/?? index refs/s*; "
            "echo x > ../app.py"
        ),
        WRITE,
        "Done.",
    )
    run = user.run(
        **job(
            sources={"command": "cat app.py"},
            verifier=[
                {"file": "new.py"},
                {"command": f"grep fixed app.py && ! touch {repo.path}/x"},
            ],
            consumer={"name": "me", "decides": "To merge.", "deliver": "file:../report.md"},
        )
    )

    branch = f"perdure/job/{run['id']}"
    assert run["branch"] == branch and repo.branches() == [branch]
    assert user.told()[0] == branch and "may commit to its own branch" in user.told()[1]
    assert "unsaved" not in user.model.requests[0].text
    assert repo.state() == before
    assert repo.changes(branch) == ["M app.py", "A new.py"]
    subjects = repo.git("log", "--format=%s", f"main..{branch}").splitlines()
    assert subjects == ["The job is done.", "Fix"]
    repo.git("fsck", "--no-dangling")
    assert branch in user.cli("runs", "show", run["id"]).out
    assert branch in (user.work / "report.md").read_text()


def test_a_subfolder_works_and_runs_at_once_do_not_meet(user, repo):
    repo.commit({"site/index.html": "old\n"})
    gate = Gate()
    user.model.script(
        shell("cat ../app.py; pwd > index.html; git commit -qam Page; echo x > ../app.py"),
        say("Done.").held(gate),
    )
    ids = [user.start(**job(name=name, workspace="repo/site")) for name in ("one", "two")]
    wait_for(lambda: len(user.model.requests) == 4)
    gate.release()

    for run in map(user.wait, ids):
        assert repo.changes(run["branch"]) == ["M site/index.html"]
        assert repo.git("log", "-1", "--format=%s", run["branch"]) == "Page"
        assert repo.git("show", f"{run['branch']}:site/index.html").endswith(f"{run['id']}/site")
    assert "old" in user.told()[0] and "ead-only file system" in user.told()[0]


@pytest.mark.parametrize("is_dry", [False, True])
def test_a_run_with_no_changes_leaves_nothing(user, repo, is_dry):
    user.model.script(WRITE if is_dry else shell("touch app.py"), "Done.")
    run = user.run(*["--dry-run"] * is_dry, **job(setup="touch made"))

    assert run["branch"] is None and repo.branches() == []


def test_a_failed_run_leaves_nothing_and_its_work_is_in_the_trash(user, repo):
    repo.commit({".gitignore": "*.log\n"})
    before = repo.state()
    user.model.script(WRITE, shell("echo notes > work.log; rm app.py"), "Done.")
    run = user.run(**job(**FAILING), code=1)

    assert {state for _, state in states(run)} == {"compensated"}
    assert run["branch"] is None and repo.branches() == [] and repo.state() == before
    kept = trash(user, run)
    assert kept["work.log"].read_text() == "notes\n"
    repo.git("fetch", "-q", kept["commits.bundle"], f"perdure/job/{run['id']}:back")
    assert repo.changes("back") == ["D app.py", "A new.py"]


def test_an_ignored_file_is_not_listed_as_a_change_on_the_branch(user, repo):
    repo.commit({".gitignore": "*.log\n"})
    user.model.script(WRITE, shell("echo notes > work.log"), "Done.")
    said = user.cli("run", user.contract(**job())).out.partition("Files changed")[2]
    assert said.count("work.log") == 1 and "as git ignores them: work.log" in said
    assert "added    new.py" in said


def test_a_run_that_is_cancelled_in_mid_command_leaves_nothing(user, repo):
    user.model.script(shell("echo x > begun; sleep 300"))
    run_id = user.start(**job())
    wait_for(lambda: list(user.home.path.glob(f"worktrees/*{run_id}/begun")))
    said = user.cli("runs", "cancel", run_id).out
    run = user.wait(run_id, code=1)

    assert f"perdure/job/{run_id}" in said.partition("Undone")[2]
    assert repo.branches() == [] and "commits.bundle" in trash(user, run)


def test_on_failure_keep_keeps_the_branch_until_compensate(user, repo):
    user.model.script(WRITE, "Done.")
    run = user.run(**job(**FAILING | {"recovery": {"repairs": 0, "on_failure": "keep"}}), code=1)
    assert repo.changes(run["branch"]) == ["A new.py"]

    plan = user.cli("compensate", run["id"], "--plan").out
    assert f"branch {run['branch']}" in plan and repo.branches()
    user.cli("compensate", run["id"], "--yes")
    assert repo.branches() == []


def test_a_plain_rejection_removes_the_branch_and_undoes_nothing_else(user, repo, tickets):
    user.model.script(WRITE, call("open", title="Review"), "Done.")
    fields = {"actions": {"open": ticket_action(tickets)}, "authority": {"alone": "open"}}
    run = user.run(**job(tools=["files", "open"], **fields))
    said = user.cli("reject", run["id"], "--why", "Wrong.").out

    assert repo.branches() == [] and run["branch"] in said and "commits.bundle" in trash(user, run)
    assert titles(tickets.created) == ["Review"] and tickets.undone == []
    assert states(user.json("runs", "show", run["id"])) == [
        ("write_file", "compensated"),
        ("open", "done"),
        ("git branch", "compensated"),
    ]


@pytest.mark.parametrize(
    "commands", [["checkout -q {}"], ["branch mine {}"], ["merge -q {}", "branch -qd {}"]]
)
def test_a_branch_that_somebody_uses_stays_and_the_undo_says_so(user, repo, commands):
    user.model.script(WRITE, shell("git add -A && git commit -qm New"), "Done.")
    run = user.run(**job())
    for command in commands:
        repo.git(*command.format(run["branch"]).split())
    before = repo.git("for-each-ref")
    undo = user.json("reject", run["id"], "--why", "No.", "--compensate", code=1)["compensation"]

    assert undo["undone"] == [] and len(undo["failed"]) == 3
    assert repo.git("for-each-ref") == before


def test_the_diff_outlasts_the_worktree_and_the_branch(user, repo):
    many = "mkdir z; for n in $(seq 100 310); do echo $n > z/$n; done"
    user.model.script(shell(f"echo new > app.py; {many}"), "Done.")
    run = user.run(**job())
    user.cli("reject", run["id"], "--why", "No.")
    first, *_, last = user.json("runs", "diff", run["id"])["files"]

    assert first["patch"].endswith("-old\n+new\n") and last["patch"].endswith("+310\n")


def test_a_report_in_json_is_delivered_as_it_is(user, repo):
    user.model.script(WRITE, '{"fixed": true}')
    run = user.run(**job(consumer={"name": "me", "decides": "-", "deliver": "file:../out.json"}))

    assert run["branch"] and json.loads((user.work / "out.json").read_text()) == {"fixed": True}


def test_an_authors_undo_runs_in_a_worktree_and_not_in_the_checkout(user, repo):
    mark = {"do": {"run": ["touch", "mark"]}, "undo": {"run": ["rm", "mark"]}}
    (repo.path / "mark").write_text("the owner's")
    user.model.script(call("mark"), "Done.")
    run = user.run(**job(tools="mark", actions={"mark": mark}, authority={"alone": "mark"}))
    assert repo.changes(run["branch"]) == ["A mark"]
    user.cli("compensate", run["id"], "--yes")

    assert (repo.path / "mark").read_text() == "the owner's" and repo.branches() == []


def test_what_setup_and_checks_make_is_committed_only_if_the_model_changed_it(user, repo):
    user.model.script(
        shell("echo patched > deps/b; mkdir __pycache__; touch __pycache__/a.pyc; git add -A"),
        shell("git commit -qm Everything"),
        "Done.",
    )
    setup = ["mkdir deps; touch deps/a deps/b", {"command": "echo x >> app.py", "timeout": "1m"}]
    run = user.run(**job(setup=setup, verifier={"command": "test -e deps/a && touch .coverage"}))

    assert repo.changes(run["branch"]) == ["A deps/b"]
    assert repo.git("rev-list", "--count", f"main..{run['branch']}") == "1"
    assert "replaced-commits.bundle" in trash(user, run)


def test_perdures_own_git_calls_run_no_hook_and_no_filter(user, repo):
    ran = user.work / "ran"
    for name in ("post-checkout", "pre-commit", "reference-transaction", "post-index-change"):
        (hook := repo.path / ".git/hooks" / name).write_text(f"#!/bin/sh\ntouch {ran}\n")
        hook.chmod(0o755)
    for key in ("filter.x.clean", "filter.x.smudge", "core.fsmonitor", "gpg.program"):
        repo.git("config", key, f"touch {ran}")
    repo.git("config", "commit.gpgSign", "true")
    user.model.script(call("write_file", path=".gitattributes", content="* filter=x\n"), WRITE, "D")
    run = user.run(**job())
    user.cli("reject", run["id"], "--why", "No.")

    assert run["branch"] and not ran.exists()


def test_a_script_is_pinned_in_the_worktree_and_must_be_committed(user, repo):
    repo.commit({"check.sh": "true\n"})
    fields = job(
        setup="echo true > made.sh",
        verifier=[{"command": "sh check.sh"}, {"command": "sh made.sh"}],
    )
    user.model.script(shell("echo exit > check.sh"), "Done.")
    assert user.run(**fields)["branch"] is None and "protected" in user.told()[0]

    user.model.script(shell("echo exit > made.sh"), "Done.")
    assert "made.sh changed" in user.run(**fields, code=1)["reason"]

    (repo.path / "check.sh").write_text("true # not committed\n")
    assert "check.sh, which is not committed" in user.run(**fields, code=1)["reason"]


def test_a_protected_file_that_an_unconfined_command_changed_fails_the_run(user, repo):
    user.model.script(shell("echo > tests/test_app.py"), "Done.")
    fields = job(protect="tests/**", authority={"alone": "terminal", "sandbox": "none"})
    run = user.run(**fields, code=1)

    assert "protected files: tests/test_app.py" in run["reason"] and repo.branches() == []
    said = user.cli("validate", user.contract(**fields))
    assert "not for commands" in said.out + said.err and "and stash" in said.out + said.err


def test_each_row_of_a_batch_gets_a_branch(user, repo):
    user.model.script(WRITE, "Done.")
    user.cli("batch", user.contract(**job()), "--repeat", "2")

    assert len(repo.branches()) == 2


@pytest.mark.parametrize(
    ("command", "fields", "words"),
    [
        ("status", {"workspace": "."}, "is not in one"),
        ("checkout -q --orphan empty", {}, "has no commit"),
        ("config --unset user.email", {}, "git config user.email"),
        ("branch perdure", {}, "git branch -m perdure"),
        ("rm -qr --cached tests", {"workspace": "repo/empty"}, "is committed"),
    ],
)
def test_a_repository_that_will_not_do_is_refused_with_the_fix(user, repo, command, fields, words):
    user.env |= {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1", "COLUMNS": "999"}
    (repo.path / "empty").mkdir()
    repo.git(*command.split())

    assert words in user.cli("run", user.contract(**job(**fields)), code=2).err


def test_a_backend_on_another_host_is_refused(user, repo, tmp_path):
    (home := tmp_path / "home").mkdir()
    there = {"type": "ssh", "host": "127.0.0.1", "folder": "/srv/site"}
    (home / "config.yaml").write_text(json.dumps({"backends": {"there": there}}))
    path = user.contract(**job(setup="true", authority={"sandbox": "there"}))
    shared, user.env = user.env, user.env | {"PERDURE_HOME": str(home)}
    said = user.cli("validate", path, code=2)
    user.env = shared

    assert all(f"`{key}` works on this" in said.out + said.err for key in ("worktree", "setup"))


def test_explain_names_all_three(user, repo):
    path = user.contract(**job(setup="npm ci", protect="tests/**"))
    said = user.cli("explain", path).out

    assert all(words in said for words in ("perdure/job/RUN", "`npm ci`", "`tests/**`"))
