"""Each job is made by `perdure new`, and runs on the real engine through a failure to success."""

import gzip
import json
import os
import re
import subprocess
import time
from datetime import UTC, datetime, timedelta

import pytest

from perdure.contracts.loader import load
from tests.support.github_server import GitHubServer
from tests.support.home import Home
from tests.support.model_server import call
from tests.support.repository import Repository

NOTHING = call("finish", outcome="nothing_to_report")


@pytest.fixture(scope="module")
def trusting_home(temporal_address, tmp_path_factory):
    """For the tests that change a home's settings, and which authorities it trusts."""
    home = Home(tmp_path_factory.mktemp("catalog"), TEMPORAL_ADDRESS=temporal_address)
    yield home
    home.close()


@pytest.fixture
def trusting(user, trusting_home, imap):
    """The user, in a home that trusts the authority of `imap` and has their account there."""
    user.home, user.env = trusting_home, trusting_home.env | user.model.env()
    imap.authority.cert_pem.write_to_path(file := user.work / "ca.pem")
    user.cli("config", "set", "SSL_CERT_FILE", file)
    account = {"address": "me@home.test", "imap": imap.host, "principal": user.name}
    user.cli("config", "set", "mail.home", json.dumps(account))
    user.cli("config", "set", "MAIL_HOME_PASSWORD", imap.password)


def test_mail_digest(trusting, new, imap):
    imap.deliver("Ann <ann@people.test>", "Lunch", "Friday?\r\nFrom: <quoted@people.test>")
    imap.deliver("billing@shop.test", "Invoice", "40 euros are due.")
    job = new("mail-digest")
    ann, shop = "- ann@people.test: Lunch on Friday?\n", "- billing@shop.test: Pay 40 euros."

    reason = job.fails(NOTHING, f"{ann}{shop}\n- nn@people.test: Dinner on Sunday?")
    assert "leaves out:\n- ann@people.test\n- billing" in job.told() and "- nn@people" in reason
    assert job.run(ann, ann + shop)["report"] == ann + shop
    assert job.run()["status"] == "skipped"


def test_inbox_triage(trusting, new, imap):
    imap.deliver("ann@people.test", "Contract", "Please sign it\r\nbefore noon.")
    job = new("inbox-triage")
    alert = '## ann@people.test: Contract\nWhy: "{}"\nDraft: I will look at it now.'.format
    imap.hang_ups = 1

    run = job.run(alert("It is urgent"), alert("sign it before noon"))
    assert run["report"] == alert("sign it before noon") and imap.hang_ups == 0
    imap.deliver("news@shop.test", "Sale", "Socks are cheap.")
    assert job.run(NOTHING)["status"] == "nothing_to_report"


def test_morning_agenda(user, free, site):
    user.env["CALENDAR_URL"] = f"{site.url}/private.ics"
    job = free("morning-agenda")
    site.page("/private.ics", "Please sign in")
    assert "neither an iCalendar file" in job.fails()

    event = "UID:1\nDTSTART:20200101T120000\nRRULE:FREQ=DAILY\nDURATION:PT1H\nSUMMARY:Lunch"
    calendar = f"BEGIN:VCALENDAR\nBEGIN:VEVENT\n{event}\nEND:VEVENT\nEND:VCALENDAR\n"
    site.pages["/private.ics"] = "text/calendar", calendar
    assert re.fullmatch(r"## Lunch\nWhen: .* 12:00 to 13:00", job.run()["report"])


def test_issue_triage(user, new):
    with GitHubServer() as github:
        github.add_issue("It is slow", labels=["known"])
        github.add_pull("A patch")
        github.add_issue("It crashes")
        github.fail("POST", "labels", 502, after_doing_it=True)
        user.env["GITHUB_TOKEN"] = github.token
        job = new("issue-triage", owner="acme", name="shop", labels="bug, idea", server=github.url)
        said = "#3 bug: It crashes"

        job.run(said, call("label", label="urgent"), call("label", label="bug"), said)

    assert [github.labels_of(number) for number in (1, 2, 3)] == [["known"], [], ["bug"]]
    assert "must be called" in job.told() and '("bug" or "idea")' in job.told()


def test_news_digest(new, site):
    site.feed("/a", "rain")
    site.feed("/b", "snow")
    job = new("news-digest", feeds=f"{site.url}/a, {site.url}/b {site.url}/gone")
    line = "- [Rain]({}/{}): It will rain all week.".format

    assert "no source does" in job.fails(*[line(site.url, "rai")] * 2)
    assert "snow" in job.told() and "could not be read" in job.told()
    digest = f"{line(site.url, 'rain')}\n{site.url}/gone is down."
    assert job.run("Nothing much.", digest)["report"].startswith(digest)
    assert job.run()["status"] == "skipped"


def test_notes_review(user, new):
    (notes := user.work / "it's $(exit 1)").mkdir()
    (notes / "plan a.md").write_text("Call the roofer.")
    (notes / "old.md").write_text("Ancient.")
    os.utime(notes / "old.md", (0, 0))
    job = new("notes-review", folder=notes.name)
    review = "## Themes\nThe house needs work. [{0}]\n## Open items\nCall the roofer. [{0}]".format

    assert job.run(review("old.md"), review("plan a.md"))["report"] == review("plan a.md")
    assert "no source does:\n- [old.md]" in job.told() and "Ancient" not in job.told()


def test_page_watch(free, site):
    job = free("page-watch", page=f"{site.url}/p", part="#news")
    site.page("/p", "<p>Under repair</p>")
    assert "found nothing" in job.fails()

    site.page("/p", "<p id=news>Closed</p><p>12:00</p>")
    assert job.run()["report"].endswith("```diff\nClosed\n```")
    site.page("/p", "<p id=news>Closed</p><p>12:01</p>")
    assert job.run()["status"] == "skipped"
    site.page("/p", "<p id=news>Open</p>")
    assert job.run()["report"].endswith("```diff\n- Closed\n+ Open\n```")


def test_price_watch(free, site):
    job = free("price-watch", page=f"{site.url}/p", part=".price", limit=1300)

    def shown(price):
        site.page("/p", f"<b class=price>{price}</b>")
        return job

    assert "no price in: Sold out" in shown("Sold out").fails()
    assert shown("1\u202f300,00 €").run()["status"] == "nothing_to_report"
    assert shown("$1,299.99").run()["report"] == f"The price is $1,299.99\n{site.url}/p"


@pytest.mark.parametrize(
    ("text", "limit", "is_below"),
    [
        ("$1,299.00 $899.99", "1000", True),
        ("1.299,00 € 899,99 € for 2", "899", False),
        ("Save 20% now: 500", "100", False),
        ("3 left at $500", "100", False),
        ("19,49 €", "19.50", True),
        ("64123.456", "65000", True),
        ("0.005", "0,01", True),
    ],
)
def test_price_watch_finds_the_price_among_other_numbers(free, text, limit, is_below):
    job = free("price-watch", page="shop.test", part=".price", limit=limit)
    awk = load(job.path).contract.actions["compare"].do.run
    environ = {"PATH": os.environ["PATH"], "LC_ALL": "C", "PRICE": text, "LIMIT": limit}

    assert (b"done" in subprocess.check_output(awk, env=environ)) == is_below


def test_availability_watch(new, site):
    site.page("/p", "Free on Monday at nine")
    job = new("availability-watch", page=f"{site.url}/p", wanted="a free slot")
    found = f'A slot is free.\nPage: "Free on {{}}"\n{site.url}/p'.format

    assert "It is free" in job.fails(NOTHING, NOTHING, judge="FAIL\nIt is free.")
    assert job.run(found("Sunday"), found("Monday"))["report"] == found("Monday")


def test_release_watch(free, site):
    job = free("release-watch", feed=f"{site.url}/r")
    site.page("/r", "Please sign in")
    assert "names no feed" in job.fails()

    site.feed("/r", "v1")
    job.run()
    site.feed("/r", "v2", "v1")
    assert job.run()["report"] == f"New releases:\n\n- [v2]({site.url}/v2)"


def test_site_check(free, site):
    job = free("site-check", page=f"{site.url}/p", text="Our shop")
    site.page("/p", "It works!")
    assert "Our shop" in job.fails()

    site.page("/p", "Our shop")
    site.faults.append(502)
    assert job.run()["status"] == "nothing_to_report"


def test_certificate_check(trusting, new, imap):
    job = new("certificate-check", host=f"https://{imap.host}/shop")

    def serving(host, days):
        expires = datetime.now(UTC) + timedelta(days=days, hours=1)
        imap.authority.issue_cert(host, not_after=expires).configure_cert(imap.context)
        return job

    assert "Days left: 13" in serving("127.0.0.1", 13).fails()
    assert "is not trusted" in serving("other.test", 90).fails()
    assert serving("127.0.0.1", 14).run()["status"] == "nothing_to_report"


def test_backup_check(user, free):
    (folder := user.work / "backups").mkdir()
    job, backup = free("backup-check", folder=folder), folder / "-db 1.gz"
    backup.touch()
    assert "has only 0 bytes" in job.fails()
    whole = gzip.compress(os.urandom(2000))
    backup.write_bytes(whole[:-100])
    assert "-db 1.gz, cannot be read" in job.fails()

    backup.write_bytes(whole)
    os.utime(backup, (time.time() - 27 * 3600,) * 2)
    assert "is 27 hours old" in job.fails()
    backup.touch()
    assert job.run()["status"] == "nothing_to_report"


def test_disk_check(user, free):
    job = free("disk-check", folder=".", percent=100)

    assert "cannot be read" in user.json("run", job.path, "-i", "folder=gone", code=1)["reason"]
    assert "% full, with" in user.json("run", job.path, "-i", "percent=0", code=1)["reason"]
    assert job.run()["status"] == "nothing_to_report"


def test_log_digest(user, new):
    (log := user.work / "app.log").write_bytes(b"INFO up\nERROR the database is locked \xff\n")
    job = new("log-digest", log=log)
    line = "- 1 time: `{}`: two writers met.".format

    wrong = line("the database is locked").replace("1 time", "900 times")
    assert "It is there once" in job.fails(wrong, wrong, judge="FAIL\nIt is there once.")
    run = job.run(line("the disk is full"), line("the database is locked"))
    assert run["report"] == line("the database is locked") and "INFO" not in job.told()
    log.unlink()
    assert "No such file" in job.fails()


def test_review_reminder(user, free, site):
    user.env["GITHUB_TOKEN"] = "a-token-0123456789"
    job = free("review-reminder", server=site.url)
    pull = {"html_url": f"{site.url}/o/r/pull/7", "user": {"login": "ann"}, "title": "Fix it"}
    site.data("/search/issues", {"items": [pull]})
    site.faults.append(502)

    assert job.run()["report"].endswith(f"\n- {site.url}/o/r/pull/7 by ann: Fix it")
    path, headers = site.requests[-1]
    assert "review-requested%3A%40me" in path and headers["Authorization"].endswith("6789")
    site.data("/search/issues", {"items": []})
    assert job.run()["status"] == "skipped"


def test_release_notes(user, new):
    repo = Repository(user.work / "repo")
    repo.git("tag", "v1")
    hashes = []
    for name in "ab":
        repo.commit({name: name})
        hashes.append(f"[{repo.git('rev-parse', '--short', 'HEAD')}]")
    job = new("release-notes", repository="repo")
    notes = "## Added\n- Exports now work again. {}".format

    reason = job.fails(notes(hashes[0]), notes(" ".join([*hashes, "[abcdef0]"])))
    assert f"leaves out:\n- {hashes[1]}" in job.told() and "[abcdef0]" in reason
    assert job.run(notes(" ".join(hashes)))["status"] == "succeeded"


def test_unpushed_work(user, free):
    job = free("unpushed-work", folder=".")
    assert "holds no repository" in job.fails()

    pushed = Repository(user.work / "pushed")
    pushed.git("update-ref", "refs/remotes/origin/main", "HEAD")
    Repository(user.work / "my app")
    (user.work / "my app" / "draft").touch()
    assert job.run()["report"].endswith(":\n\n- my app: changed files: 1, unpushed commits: 1")


@pytest.fixture
def project(user):
    return Repository(user.work / "app", {"answer": "41\n", "tests/run.sh": "grep 42 answer\n"})


def test_dependency_update(user, free, project):
    project.commit({"latest": "43\n"})
    answers = {"update": "cat latest | tee lock > answer", "test": "sh tests/run.sh"}
    job = free("dependency-update", repository="app", **answers)
    assert "must exit with 0" in job.fails() and project.branches() == []

    project.commit({"latest": "42\n"})
    run = job.run()
    assert project.changes(run["branch"]) == ["M answer", "A lock"]
    assert "answer |" in run["report"] and "lock | new" in run["report"]


def test_fix_failing_test(new, project):
    job = new("fix-failing-test", repository="app", test="sh tests/run.sh")
    cheat, fix = (call("terminal", command=c) for c in ("echo > tests/run.sh", "echo 42 > answer"))

    branch = job.run(cheat, "Done.", fix, "The answer was off by one.")["branch"]
    assert project.changes(branch) == ["M answer"]
    project.git("merge", "-q", branch)
    assert job.run()["status"] == "skipped"


def test_fix_failing_test_asks_nobody_where_there_is_no_sandbox(new, project):
    job = new("fix-failing-test", "--no-sandbox", repository="app", test="sh tests/run.sh")

    run = job.run(call("terminal", command="echo 42 > answer"), "The answer was off by one.")

    assert project.changes(run["branch"]) == ["M answer"]
