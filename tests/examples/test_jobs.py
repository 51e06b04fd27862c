"""Each example is adapted, proven, applied and triggered through the real commands."""

import json
import os
import subprocess
import time

from tests.support.model_server import call, calls
from tests.support.repository import Repository
from tests.support.user import states, titles

NOTHING = call("finish", outcome="nothing_to_report")


def test_the_feed_digest_covers_only_new_entries(user, adapt, tickets, serve_feed):
    job = adapt("feed-digest", feed=f"{tickets.url}/feed")
    assert "perdure run" in user.cli("apply", job.path, code=2).err
    user.model.script(f"- [Story a]({tickets.url}/a): It is out.", judge="PASS")
    serve_feed("a")
    job.run()
    job.apply()

    user.model.script(f"- [Story b]({tickets.url}/b): It is out.", judge="PASS")
    serve_feed("b", "a")
    assert "Story b" in job.trigger()["report"]
    assert "Story b" in job.told() and "Story a" not in job.told()

    asked = len(user.model.requests)
    serve_feed("b", "a")
    assert (job.trigger()["status"], len(user.model.requests)) == ("skipped", asked)


def test_the_page_watcher_pays_for_changes_and_speaks_only_of_new_slots(user, adapt, tickets):
    page, slot = f"{tickets.url}/book", "2031-03-04 09:30"
    job = adapt("page-watcher", page=page)

    def show(text):
        body = f"<html><body><p>{text}</p></body></html>".encode()
        tickets.fail("GET /book", 200, body=body, headers={"Content-Type": "text/html"})

    show("Fully booked")
    user.model.script(NOTHING)
    assert job.run()["status"] == "nothing_to_report"
    job.apply()
    show("Fully booked")
    assert (job.trigger()["status"], len(user.model.requests)) == ("skipped", 1)

    show(f"Free: {slot}")
    user.model.script(call("set_state", name="free", value=[slot]), f"{slot}\n{page}", judge="PASS")
    found = job.trigger()
    show(f"Free: {slot}. We have a new phone number.")
    user.model.script(NOTHING)

    assert job.trigger()["status"] == "nothing_to_report"
    assert json.dumps({"free": [slot]}) in job.told()
    assert [item["id"] for item in user.json("inbox", "--all")] == [found["id"]]


def test_the_repo_digest_covers_a_week_and_cannot_cite_an_invented_commit(user, adapt):
    clone = user.work / "my clone"
    clone.mkdir()

    def git(*args, **env):
        command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *args]
        env |= {"PATH": os.environ["PATH"]}
        return subprocess.check_output(command, cwd=clone, env=env, text=True).strip()

    git("init", "-q")
    git("commit", "--allow-empty", "-m", "Ancient work", GIT_COMMITTER_DATE="2020-01-01T00:00:00")
    job = adapt("repo-digest", repository=clone)
    assert (job.run()["status"], user.model.requests) == ("skipped", [])

    git("commit", "--allow-empty", "-m", "Fix the export")
    digest = f"The export works again [{git('rev-parse', '--short', 'HEAD')}]."
    user.model.script(digest)
    job.run()
    assert "Fix the export" in job.told() and "Ancient work" not in job.told()
    job.apply()

    user.model.script(f"{digest} So does the import [abcdef012].", digest)
    assert job.trigger()["report"] == digest
    assert "abcdef012 is not a commit" in job.told()


def test_the_backup_check_is_silent_until_a_backup_is_stale_empty_or_missing(user, adapt):
    user.env = user.home.env  # No model, and no key.
    backup = user.work / "my backups" / "db 1.dump"
    backup.parent.mkdir()
    backup.write_bytes(b"x" * 2000)
    job = adapt("backup-check", folder=backup.parent)
    job.run()
    job.apply()
    assert (job.trigger()["status"], user.json("inbox")) == ("nothing_to_report", [])

    os.utime(backup, (time.time() - 27 * 3600,) * 2)
    job.trigger(code=1)
    backup.write_bytes(b"")
    assert "it has 0 bytes" in job.trigger(code=1)["reason"]
    [alert] = user.json("inbox")
    assert "db 1.dump is stale" in alert["notices"][0]

    backup.write_bytes(b"x" * 2000)
    recovered = job.trigger()
    backup.unlink()
    missing = job.trigger(code=1)
    assert "no backup file" in missing["reason"]
    assert [i["id"] for i in user.json("inbox")] == [missing["id"], recovered["id"], alert["id"]]


def test_triage_opens_each_ticket_once_and_undoes_a_failed_or_rejected_run(user, adapt, tickets):
    tickets.token = "tickets-token-0123456789"
    user.cli("config", "set", "TICKETS_TOKEN", tickets.token)
    job = adapt("ticket-triage", api=tickets.url)

    def waiting(*numbers, judge="PASS"):
        messages = [{"id": n, "text": f"Problem {n}"} for n in numbers]
        tickets.fail("GET /messages", 200, body=messages)
        opens = [call("open_ticket", message=n, title=f"T{n}", priority="low") for n in numbers]
        user.model.script(calls(*opens), "Opened.", "Opened.", judge=judge)

    waiting(1)
    job.run()
    job.apply()
    waiting()
    assert job.trigger()["status"] == "skipped"

    waiting(2, judge="FAIL\nThe priority is wrong.")
    assert job.trigger(code=1)["failure"]["layer"] == "verifier"
    assert (titles(tickets.open), titles(tickets.undone)) == (["T1"], ["T2"])

    waiting(1, 2)
    run = job.trigger()
    assert titles(tickets.open) == ["T1", "T2"]
    user.cli("reject", run["id"], "--why", "That one is urgent.", "--compensate")
    assert titles(tickets.open) == ["T1"]

    waiting(2)
    tickets.drop("POST /tickets", after=True)
    job.trigger()
    assert titles(tickets.open) == ["T1", "T2"] and "That one is urgent." in job.told()
    assert tickets.requests[-1].path.startswith("/by-key/")


def test_a_release_is_posted_only_once_it_is_approved(user, adapt, tickets, receiver, serve_feed):
    user.cli("config", "set", "MASTODON_TOKEN", "mastodon-token-0123456789")
    job = adapt("release-post", releases=f"{tickets.url}/feed", server=receiver.url)

    def draft(version):
        return call("publish", text=f"{version} is out.", link=f"{tickets.url}/{version}")

    serve_feed("v1")
    user.model.script(draft("v1"), NOTHING)
    proof = job.run(code=3)
    user.cli("deny", user.json("approvals", "list")[0]["id"], "--why", "That is old news.")
    assert states(user.wait(proof["id"])) == [("publish", "denied")]
    job.apply()

    serve_feed("v2", "v1")
    user.model.script(draft("v2"), f"Posted: {receiver.url}/@project/7")
    run = job.trigger(code=3)
    [asked] = user.json("approvals", "list")
    assert (asked["arguments"]["text"], receiver.requests) == ("v2 is out.", [])

    receiver.accept(b'{"id": "7"}')
    user.cli("approve", asked["id"])
    assert user.wait(run["id"])["status"] == "succeeded"
    [post] = receiver.received
    assert post.path == "/api/v1/statuses"
    assert post.json == {"status": f"v2 is out.\n\n{tickets.url}/v2"}
    assert post.headers["authorization"] == "Bearer mastodon-token-0123456789"


def test_the_test_fixer_leaves_a_branch_and_rests_once_it_is_merged(user, adapt):
    repo = Repository(user.work, {"answer": "41\n", "tests/run.sh": "grep 42 answer\n"})
    job = adapt("fix-tests", install="touch installed", test="sh tests/run.sh")
    user.model.script(
        call("terminal", command="echo true > tests/run.sh"),
        "Done.",
        call("terminal", command="echo 42 > answer"),
        "The answer was off by one.",
    )
    branch = job.run()["branch"]
    assert repo.changes(branch) == ["M answer"]
    job.apply()

    repo.git("merge", "-q", branch)
    assert job.trigger()["status"] == "skipped" and repo.branches() == [branch]
