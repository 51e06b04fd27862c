"""One kill, while calls with `before`, `select` or `push` are at different points."""

from tests.support.github_server import GitHubServer
from tests.support.model_server import call
from tests.support.repository import Repository
from tests.support.rig import reached

TEXT = {"title": "Fix it", "body": "Hello"}


async def test_each_happens_once_and_its_undo_leaves_what_people_did(rig, tmp_path):
    (rig.home.path / ".env").write_text(f"GITHUB_TOKEN={GitHubServer.token}\n")

    def job(action, arguments, *, ending="No.", first=(), **fields):
        github = rig.stack.enter_context(GitHubServer())
        github.add_issue("Old", labels=["bug"])
        github.add_comment(1, "Hello")
        github.largest_page = 1
        made = rig.job(
            *first,
            call("act", **arguments),
            ending,
            actions={"act": action(github) | {"timeout": "8m"}},
            tools=["act", "write_file"],
            authority={"alone": ["act"]},
            **fields,
        )
        made.github = github
        return made

    def ready(name):
        return lambda github: {"plugin": f"github-{name}", "options": github.options}

    def rename(**fields):
        login = {"Authorization": "Bearer {secret.GITHUB_TOKEN}"}
        return lambda github: {
            "before": {"get": (url := f"{github.base}/issues/1")},
            "do": {"patch": url, "headers": login, "json": {"title": "New"}},
            "undo": {"patch": url, "json": {"title": "{before.title}"}},
            **fields,
        }

    reading, resent, restoring = (
        job(rename(), {}),
        job(rename(idempotent=True), {}),
        job(rename(), {}),
    )
    label = job(ready("label"), {"number": 1, "label": "bug"})
    comment = job(ready("comment"), {"number": 1, "body": "Hello"})
    issue = job(ready("issue"), TEXT)
    repo, edit = Repository(tmp_path / "repo"), call("write_file", path="new.py", content="")
    in_worktree = {"worktree": True, "workspace": str(repo.path)}
    pull = job(ready("pull-request"), TEXT, ending="Done.", first=[edit], **in_worktree)
    pull.github.host(repo.path)
    windows = [
        rig.worker.seam(reading, "act", "before", "record_first_read"),
        resent.github.hold("PATCH", "issues/1"),
        rig.worker.seam(restoring, "undo", "before", "done"),
        label.github.hold("POST", "labels"),
        comment.github.hold("POST", "comments"),
        issue.github.hold("POST", "issues"),
        pull.github.hold("POST", "pulls"),
    ]
    jobs = [
        await each.start() for each in (reading, resent, restoring, label, comment, issue, pull)
    ]
    for window in windows:
        await reached(window)
    rig.worker.kill()
    rig.start_worker()

    *failed, succeeded = [await each.at_rest() for each in jobs]
    assert [[e.state for e in run.effects] for run in failed] == [["compensated"]] * 6
    for each, methods in [
        (reading, "GET GET PATCH GET PATCH"),
        (resent, "GET PATCH PATCH GET PATCH"),
        (restoring, "GET PATCH GET PATCH GET PATCH"),
    ]:
        assert " ".join(request.method for request in each.github.requests) == methods
        assert each.github.issues[1]["title"] == "Old"
    assert (label.github.count("POST", ""), label.github.labels_of(1)) == (1, ["bug"])
    assert comment.github.count("POST", "") == 1
    assert [c["user"]["login"] for c in comment.github.comments_on(1)] == ["ann"]
    assert [i["state"] for i in issue.github.issues.values()] == ["open", "closed"]
    assert (succeeded.status, pull.github.count("POST", "pulls")) == ("succeeded", 1)
    assert pull.github.pulls[0]["head"]["sha"] == repo.git("rev-parse", succeeded.branch)
