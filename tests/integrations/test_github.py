"""GitHub's ready actions against the stand-in, called as the ledger calls them."""

import json
import os
from dataclasses import replace

import pytest

from perdure.config.settings import Settings
from perdure.connections.errors import SignInNeeded
from perdure.contracts.loader import InvalidContract, load
from perdure.effects import gate
from perdure.tools.actions.http_call import ActionRequest
from perdure.tools.actions.tool import ActionTool
from perdure.tools.base import OutcomeUnknown, ToolError, ToolUnavailable
from perdure.tools.workspace.worktrees import baseline, lifecycle
from perdure.tools.workspace.worktrees.state import Worktree
from tests.support.declared_tools import call_of, claimed
from tests.support.github_server import GitHubServer
from tests.support.repository import Repository
from tests.support.user import REQUIRED

TEXT = {"title": "Disk full", "body": "It's `full`. {secret.GITHUB_TOKEN}"}


@pytest.fixture
def github():
    with GitHubServer() as github:
        github.add_issue("It crashes")
        yield github


def loaded(folder, action, **fields):
    (path := folder / "job.yaml").write_text(
        json.dumps({**REQUIRED, "tools": ["act"], "actions": {"act": action}, **fields})
    )
    return load(path)


@pytest.fixture
def ready(github, tmp_path):
    """Returns a ready action's tool and a call of it, which is about to be sent."""

    async def make(name, arguments, worktree=None, token=github.token, **options):
        action = {"plugin": f"github-{name}", "options": github.options | options}
        file = loaded(tmp_path, action, worktree=bool(worktree))
        assert not file.warnings
        tool = ActionTool("act", file.contract.actions["act"])
        call = call_of(tool, tmp_path, arguments, GITHUB_TOKEN=token)
        if worktree:
            where = {"worktree": worktree, "workspace": worktree.workspace}
            call = replace(call, tool_env=replace(call.tool_env, **where))
        return tool, await claimed(tool, call)

    return make


@pytest.fixture
def repo(github, tmp_path):
    repo = Repository(tmp_path / "repo")
    github.host(repo.path)
    return repo


def worktree_of(repo, tmp_path, change="new\n"):
    environ = {"PATH": os.environ["PATH"], "PERDURE_HOME": str(tmp_path / "home")}
    worktree = Worktree.of(Settings(environ | {"HOME": str(tmp_path)}), "job", "run-1", repo.path)
    lifecycle.create(worktree)
    baseline.take(worktree)
    (worktree.workspace / "app.py").write_text(change)
    return worktree


@pytest.mark.parametrize(
    ("there", "left"), [([], []), (["bug"], ["bug"]), (["BUG"], ["BUG"]), (["ui"], ["ui"])]
)
async def test_an_undo_removes_a_label_only_if_the_call_added_it(github, ready, there, left):
    github.largest_page = 1
    github.add_labels(1, "first", *there)
    tool, call = await ready("label", {"number": 1, "label": "bug"})
    done = await tool.run(call)
    assert await tool.check(call)
    github.add_labels(1, "later")
    await tool.undo(call, done.receipt, "undo")
    assert github.labels_of(1) == ["first", *left, "later"]


async def test_a_label_with_odd_characters_is_found_and_removed(github, ready):
    tool, call = await ready("label", {"label": "a/b' || 'c`?"}, number=1)
    assert await tool.check(call) is None
    await tool.run(call)
    await tool.undo(call, (await tool.check(call)).receipt, "undo")
    assert github.labels_of(1) == []


async def test_a_comment_is_found_on_a_later_page_among_identical_ones(github, ready):
    github.largest_page = 2
    theirs = [github.add_comment(1, TEXT["body"]) for _ in range(4)]
    tool, call = await ready("comment", {"number": 1, "body": TEXT["body"]})
    assert await tool.check(call) is None
    github.fail("POST", "comments", 502, after_doing_it=True)
    with pytest.raises(OutcomeUnknown):
        await tool.run(call)
    ours = github.comments_on(1)[-1]
    assert ours["body"] == f"{TEXT['body']}\n\n<!-- perdure:key-1 -->"
    theirs.append(github.add_comment(1, f"> {ours['body']}"))
    assert (await tool.check(call)).receipt == ours
    await tool.undo(call, None, "undo")
    assert github.comments_on(1) == theirs
    assert "nothing to undo" in (await tool.undo(call, ours, "undo")).text


async def test_a_comment_that_somebody_has_edited_stays(github, ready):
    tool, call = await ready("comment", {"number": 1, "body": "Hello"})
    made = (await tool.run(call)).receipt
    github.comments[made["id"]]["body"] = "Hello, and more"
    with pytest.raises(ToolError, match="changed since"):
        await tool.undo(call, made, "undo")
    assert len(github.comments) == 1


async def test_an_issue_is_found_without_reading_the_old_ones_and_closed(github, ready):
    github.largest_page = 2
    for _ in range(9):
        github.add_issue(**TEXT)
    tool, call = await ready("issue", TEXT)
    assert await tool.check(call) is None
    made = (await tool.run(call)).receipt
    assert (await tool.check(call)).receipt == made
    assert github.count("GET", "issues") == 3
    for _ in range(2):
        await tool.undo(call, made, "undo")
    assert [n for n, issue in github.issues.items() if issue["state"] == "closed"] == [11]
    assert github.count("PATCH", "issues/11") == 1


async def test_the_first_issue_of_a_repository_is_found(github, ready):
    github.issues.clear()
    tool, call = await ready("issue", TEXT)
    assert (await tool.run(call)).receipt == (await tool.check(call)).receipt


async def test_a_rate_limit_is_no_answer_and_a_missing_issue_stops_the_call(github, ready):
    with pytest.raises(ToolError, match=r"Nothing was sent.*404"):
        await ready("label", {"number": 7, "label": "bug"})
    tool, call = await ready("comment", {"number": 1, "body": "Hello"})
    github.remaining = 0
    with pytest.raises(ToolUnavailable, match="rate limit"):
        await tool.run(call)
    with pytest.raises(OutcomeUnknown):
        await tool.check(call)
    assert not github.comments


async def test_a_pull_request_has_the_runs_commit_and_goes_with_its_branch(
    github, ready, repo, tmp_path
):
    repo.git("tag", "-am", "Private", "private")
    repo.git("config", "push.followTags", "true")
    repo.git("config", "url.ssh://127.0.0.1:1/.insteadOf", github.url)
    worktree = worktree_of(repo, tmp_path)
    tool, call = await ready("pull-request", TEXT, worktree, api=f"{github.url}/api/v3")
    assert "pushes the branch perdure/job/run-1" in call.prepared["request"]
    assert call.prepared["request"].endswith("M\tapp.py")
    assert await tool.check(call) is None
    made = (await tool.run(call)).receipt
    assert (await tool.check(call)).receipt["number"] == made["number"]
    assert made["head"]["sha"] == lifecycle.finish(worktree, "Later").commit
    assert github.git("show", f"{worktree.branch}:app.py") == "new"
    assert not github.git("tag")
    for _ in range(2):
        await tool.undo(call, made, "undo")
    assert ([p["state"] for p in github.pulls], list(github.branches())) == (["closed"], ["main"])


@pytest.mark.parametrize("since", ["merged", "pushed to", "closed and pushed to"])
async def test_a_pull_request_that_people_have_taken_up_stays(github, ready, repo, tmp_path, since):
    tool, call = await ready("pull-request", TEXT, worktree := worktree_of(repo, tmp_path))
    made = (await tool.run(call)).receipt
    if since == "merged":
        github.merge(made["number"])
    else:
        github.git("update-ref", worktree.ref, "main")
    if "closed" in since:
        github.issues[made["number"]]["state"] = "closed"
        assert "stays" in (await tool.undo(call, made, "undo")).text
    else:
        with pytest.raises(ToolError, match="changed since"):
            await tool.undo(call, made, "undo")
    assert worktree.branch in github.branches()
    assert not github.count("PATCH", "")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("base", "422"),
        ("token", "cannot be read"),
        ("private", "which you have not pushed"),
        ("unchanged", "nothing to push"),
    ],
)
async def test_a_pull_request_that_fails_leaves_nothing(
    github, ready, repo, tmp_path, fault, words
):
    if fault == "private":
        repo.commit({"diary.txt": "Mine"})
    worktree = worktree_of(repo, tmp_path, "old\n" if fault == "unchanged" else "new\n")
    options = {fault: "wrong"} if fault in ("base", "token") else {}

    async def send():
        tool, call = await ready("pull-request", TEXT, worktree, **options)
        await tool.run(call)

    with pytest.raises(ToolError, match=words):
        await send()
    assert (github.pulls, list(github.branches())) == ([], ["main"])


@pytest.mark.parametrize("is_tried_again", [False, True])
async def test_a_branch_goes_if_its_pull_request_was_never_made(
    github, ready, repo, tmp_path, is_tried_again
):
    tool, call = await ready("pull-request", TEXT, worktree_of(repo, tmp_path), base="wrong")
    github.fail("POST", "pulls", 502)
    with pytest.raises(OutcomeUnknown):
        await tool.run(call)
    assert len(github.branches()) == 2
    if is_tried_again:
        with pytest.raises(ToolError, match="422"):
            await tool.run(call)
    else:
        await tool.clean_up(call)
    assert list(github.branches()) == ["main"]


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_a_rate_limit_says_how_long_to_wait(github, ready, method):
    github.fail(method, "labels", 403)

    async def send():
        tool, call = await ready("label", {"number": 1, "label": "bug"})
        await tool.run(call)

    with pytest.raises(ToolUnavailable) as raised:
        await send()
    assert raised.value.retry_after == 1


async def test_a_pull_request_that_waits_for_a_sign_in_or_is_not_found_leaves_no_branch(
    github, ready, repo, tmp_path, monkeypatch
):
    async def lapsed(*_, **__):
        raise SignInNeeded("github", "it was revoked")

    tool, call = await ready("pull-request", TEXT, worktree_of(repo, tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(ActionRequest, "send", lapsed)
        with pytest.raises(SignInNeeded):
            await tool.run(call)
    assert list(github.branches()) == ["main"]

    github.fail("POST", "pulls", 502)
    with pytest.raises(OutcomeUnknown):
        await tool.run(call)
    assert "nothing to undo" in (await tool.undo(call, None, "undo")).text
    assert list(github.branches()) == ["main"]


async def test_a_call_that_fails_leaves_the_branch_of_an_earlier_call(
    github, ready, repo, tmp_path, books
):
    tool, call = await ready("pull-request", TEXT, worktree := worktree_of(repo, tmp_path))
    first = books.start(run_id=call.tool_env.run_id).intent()
    books.done(books.write(gate.admit, first, "token", call.prepared, None))
    await tool.run(call)

    github.fail("POST", "pulls", 422)
    with pytest.raises(ToolError, match="422"):
        await tool.run(replace(call, tool_env=replace(call.tool_env, store=books.store)))
    assert worktree.branch in github.branches()


async def test_a_pull_request_from_a_named_branch_pushes_and_removes_none(github, ready, repo):
    repo.commit({"app.py": "new\n"})
    github.git("fetch", "-q", str(repo.path), "main:topic")
    tool, call = await ready("pull-request", TEXT, head="topic", draft=True)
    await tool.run(call)
    await tool.undo(call, None, "undo")
    assert [(p["state"], p["draft"]) for p in github.pulls] == [("closed", True)]
    assert "topic" in github.branches()


def test_a_contracts_own_fields_replace_those_of_a_ready_action(tmp_path):
    own = {"params": {"label": {"enum": ["bug"]}}, "once_per": "{param.number}"}
    written = {"plugin": "github-label", "options": {"repo": "acme/shop"}, **own}
    contract = loaded(tmp_path, written).contract
    action = contract.actions["act"]
    assert (list(action.params), action.params["label"].enum) == (["number", "label"], ["bug"])
    assert action.do.url == "https://api.github.com/repos/acme/shop/issues/{param.number}/labels"
    assert (action.once_per, contract.secret_names) == ("{param.number}", ("GITHUB_TOKEN",))


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("github-lable", {}, "Did you mean `github-label`"),
        ("github-label", {}, "needs the option `repo`"),
        ("github-label", ["a/b"], "must be a mapping"),
        ("github-label", {"repo": "a/b", "rep": 1}, "no option `rep`"),
        ("github-label", {"repo": "a/.."}, "`repo` cannot be"),
        ("github-label", {"repo": "{input.repo}"}, "{input.owner}/{input.name}"),
        ("github-label", {"repo": "a/b", "token": "ghp_abc"}, "must be a placeholder"),
        ("github-label", {"repo": "a/b", "number": "1/x"}, "`number` cannot be"),
        ("github-pull-request", {"repo": "a/b"}, "Add `worktree: true`"),
    ],
)
def test_a_wrong_option_is_one_problem(tmp_path, name, options, words):
    with pytest.raises(InvalidContract) as raised:
        loaded(tmp_path, {"plugin": name, "options": options})
    [problem] = raised.value.problems
    assert words in f"{problem.cause} {problem.fix}"
    assert "ghp_" not in str(raised.value)
