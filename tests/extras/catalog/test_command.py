"""`perdure new`, at a terminal and in a script."""

import os
import shlex
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from perdure.cli import sign_in_prompts, terminal_input
from perdure.client.job_templates.questions import Question
from perdure.client.job_templates.timing import timing_from
from perdure.contracts.loader import load
from perdure.core.clock import now
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER
from perdure.core.problems import BadValue
from perdure.extras.catalog import JOBS
from perdure.extras.catalog.citations import cites_sources
from perdure.registry.built_in import built_in
from perdure.store import connections
from perdure.store.database import Store
from tests.cli.commands.test_models import LOOK_UP, repeat
from tests.service.test_login import account
from tests.support.mail_server import MailServer
from tests.support.model_server import KEY
from tests.support.oauth_server import CLIENT, OAuthServer
from tests.support.repository import Repository
from tests.support.terminal import CTRL_C, on_a_terminal
from tests.support.user import User


@pytest.fixture
def home(quick_home, tmp_path):
    """Empty, and with no way to the real service manager."""
    quick_home.env |= account(tmp_path / "account")
    return quick_home


@pytest.fixture
def owner(home, model):
    """Runs commands in this process, with no terminal and no model."""
    user = User(home, home.work, model)
    user.name, user.env = "owner", home.env
    return user


@pytest.fixture
def smtp():
    with MailServer() as server:
        yield server


def test_from_an_empty_home_a_mail_digest_is_scheduled_in_under_ten_answers(
    home, model, imap, smtp
):
    imap.deliver("ann@people.test", "Lunch", "Friday?")
    imap.authority.cert_pem.write_to_path(authority := home.work / "ca.pem")
    home.env |= {"OPENAI_BASE_URL": f"{model.url}/v1", "SSL_CERT_FILE": str(authority)}
    model.offered = ["gpt-4.1", built_in("provider")["openai"].suggested]
    model.script(LOOK_UP, repeat)

    def password():
        model.script("- ann@people.test: She asks about lunch on Friday.", judge="PASS")
        return imap.password

    dialogue = [
        *[("Job: ", "1"), ("Provider: ", "openai"), ("(not shown): ", KEY)],
        *[("address: ", "me@home.test"), ("IMAP server", imap.host), ("shown): ", password)],
        *[("server [yes]: ", smtp.host), ("another time [yes]: ", ""), ("login? [Y/n]: ", "n")],
    ]
    assert not home.path.exists()
    shown = on_a_terminal(home, ["new"], *dialogue)

    [job] = home.json("schedules", "list")
    assert len(dialogue) < 10 and (job["contract"], job["status"]) == ("mail-digest", "active")
    assert "lunch on Friday" in shown and KEY not in shown and imap.password not in shown
    assert [mail["To"] for mail in smtp.received] == ["me@home.test"]


def test_bad_answers_are_asked_again_and_an_interrupt_gives_the_good_ones_back(home, site):
    site.page("/p", "Our shop")
    first = [("Job: ", "site-chek"), ("Job: ", "site-check"), ("page: ", ""), ("page: ", "ftp://a")]
    dialogue = [*first, ("page: ", f"{site.url}/p"), ("shows: ", "{run}"), ("shows: ", CTRL_C)]

    shown = on_a_terminal(home, ["new"], *dialogue, code=130)

    assert "Did you mean `site-check`?" in shown and "is not a web address" in shown
    assert list(home.work.iterdir()) == []
    _, *again = shlex.split(
        shown.partition("To go on:")[2].replace("\x1b[36m", "").split("\x1b")[0]
    )
    times = ("[yes]: ", "soon"), ("[yes]: ", "1s"), ("[yes]: ", "7:05")
    on_a_terminal(home, again, ("shows: ", "Our shop"), *times, ("login? [Y/n]: ", "n"))
    [job] = home.json("schedules", "list")
    assert (job["status"], load(job["file"]).contract.trigger.cron) == ("active", "5 7 * * *")


def test_it_asks_for_a_secret_and_offers_the_target_of_another_job(home, owner):
    target = "webhook:https://hooks.test/a"
    consumer = {"name": "me", "decides": "What next.", "deliver": [target, "file:out.md"]}
    owner.apply(steps={"finish": {"outcome": "done"}}, consumer=consumer)
    dialogue = ("skip): ", "a-token-0123456789"), ("none): ", "2"), ("none): ", "1")

    on_a_terminal(home, ["new", "review-reminder", "--no-run"], *dialogue)

    assert home.settings.get("GITHUB_TOKEN") == "a-token-0123456789"
    assert load(home.work / "review-reminder.yaml").contract.consumer.deliver == (target,)


def test_an_alert_names_the_page_that_is_down_but_not_its_password(user, site):
    made = user.json("new", "site-check", "-i", f"page={site.url}/p", "-i", "text=Open")
    page = site.url.replace("://", "://ann:a-password@") + "/gone"
    reason = user.json("run", made["file"], "--input", f"page={page}", code=1)["reason"]
    assert f"url: {site.url}/gone" in reason and "a-password" not in reason


def test_it_signs_in_to_a_connection_that_the_job_needs(owner, site, tmp_path, monkeypatch):
    text = built_in("job template")["site-check"].read_text()
    headers = '    headers: {Authorization: "Bearer {connection.work}"}\n    timeout: 20s\n'
    (file := tmp_path / "private.yaml").write_text(text.replace("    timeout: 20s\n", headers))
    monkeypatch.setitem(built_in("job template"), "private", file)
    monkeypatch.setattr(terminal_input, "is_available", lambda: True)
    monkeypatch.setattr(sign_in_prompts, "has_browser", lambda: False)
    new = ("new", "private", "-i", f"page={site.url}/p", "-i", "text=Open", "--no-run")

    with OAuthServer(has_device_flow=True) as server:
        owner.cli("connect", "work", "--issuer", server.url, "--client-id", CLIENT)
        with closing(Store.open(owner.home.settings)) as store:
            store.write_now(connections.lapse, OWNER, "work", DEFAULT_PROFILE, "it ended", now())
        assert "enter the code WXYZ" in owner.cli(*new).err
        assert [each["state"] for each in owner.json("connections", "list")] == ["connected"]
        assert "enter the code" not in owner.cli(*new).err


def test_a_failed_first_run_keeps_the_file_and_schedules_nothing(user, site):
    site.page("/p", "Closed")
    command = ("new", "site-check", "-i", f"page={site.url}/p", "-i", "text=Open", "--schedule")

    failed = user.json(*command, "--when", "365d", code=1)
    assert f"url: {site.url}/p" in failed["run"]["reason"]
    assert not failed["scheduled"] and user.json("schedules", "list") == []
    assert [each.split()[-2:] for each in failed["next"]] == [
        [verb, failed["file"]] for verb in ("run", "apply")
    ]

    site.page("/p", "Open")
    Path(failed["file"]).unlink()
    user.applied.add("site-check-2")
    assert user.json(*command, "--when", "365d")["scheduled"]
    assert [job["contract"] for job in user.json("schedules", "list")] == ["site-check-2"]


def test_it_never_writes_over_a_file_and_says_what_is_missing(home, owner):
    (own := home.work / "mail-digest.yaml").write_text("Mine.")

    assert "exists already" in owner.cli("new", "mail-digest", "--file", own, code=2).err
    made = owner.json("new", "mail-digest")

    assert own.read_text() == "Mine." and Path(made["file"]).name == "mail-digest-2.yaml"
    assert made["next"][:2] == ["perdure setup", "perdure connect mail"]
    assert "`page` (The page), `text`" in owner.cli("new", "site-check", code=2).err
    assert "Did you mean `page`" in owner.cli("new", "site-check", "-i", "pge=a", code=2).err
    assert not (home.path / "store.db").exists()


@pytest.mark.parametrize("text", ["a: b # c", "'\"$(id)", "007", "no", "[1]", "*x", "“a”", "{b}"])
def test_an_answer_stays_one_value(owner, text):
    made = owner.json("new", "site-check", "-i", "page=shop.test", "-i", f"text={text}")

    assert load(made["file"]).contract.inputs["text"].default == text


@pytest.mark.parametrize(
    ("kind", "typed"),
    [
        *[
            ("text", "a\nb"),
            ("text", "x" * 4001),
            ("text", "{secret.KEY}"),
            ("list", "{item}"),
            ("number", "0"),
        ],
        *[("number", "1.5"), ("url", "shop"), ("urls", "a.test b"), ("host", "*.a.test")],
        *[("selector", "p["), ("list", ","), ("file", "."), ("folder", "x" * 999)],
    ],
)
def test_a_bad_answer_is_refused(tmp_path, kind, typed):
    with pytest.raises(BadValue):
        Question(ask="What?", kind=kind).read(typed, tmp_path)


def test_a_time_of_day_keeps_the_days():
    assert timing_from("at 08:30", "0 9 * * 1-5")["cron"] == "30 8 * * 1-5"
    with pytest.raises(UsageError, match="Hours are 0 to 23"):
        timing_from("24:00", None)


def test_a_citation_must_be_whole_and_silence_needs_empty_sources():
    sources, link = {"feed": "See a.test/12."}, r"a\.test\S*\d"

    assert cites_sources("a.test/12", sources, link) is cites_sources("", {"a": ""}, link) is True
    assert "no source does" in cites_sources("a.test/1", sources, link)
    assert "cites nothing" in cites_sources("", sources, link)


def test_a_model_with_no_price_gets_caps_in_tokens(owner):
    owner.env = owner.env | owner.model.env(model="not-priced")

    made = owner.json("new", "news-digest", "-i", "feeds=a.test/rss")

    budget = load(made["file"]).contract.budget
    assert (budget.usd, budget.tokens, budget.per_month.tokens) == (None, 200_000, 6_600_000)


def test_with_no_sandbox_a_coding_job_needs_consent(owner, monkeypatch):
    Repository(owner.work)
    owner.env["PATH"] = os.environ["PATH"]
    monkeypatch.setattr("perdure.tools.sandbox.bubblewrap.program", lambda _: "")
    command = ("new", "dependency-update", "-i", "update=true", "-i", "test=true")

    assert "--no-sandbox" in owner.cli(*command, code=2).err
    contract = load(owner.json(*command, "--no-sandbox")["file"]).contract
    assert (contract.authority.sandbox, contract.verifier[0].sandbox) == ("none", None)


PLUGIN = """
from pathlib import Path

def register(plugin):
    plugin.job_template("greet", Path(__file__).with_name("greet.yaml"))
    plugin.job_template("lost", Path(__file__).with_name("lost.yaml"))
"""
GREET = """\
summary: Greets
questions:
  who: {ask: Whom}
---
outcome: It has greeted.
sources: [{url: "https://a.test", headers: {Authorization: "{connection.github}"}}]
steps: [{finish: {outcome: done, report: "Hello, {input.who}."}}]
budget: {time: 1m}
verifier: {report: {contains: "{input.who}"}}
consumer: {name: me, decides: Whether to wave.}
"""


def test_the_list_has_twenty_jobs_and_those_of_plugins(home, owner):
    (folder := home.path / "plugins" / "mine").mkdir(parents=True)
    (folder / "__init__.py").write_text(PLUGIN)
    (folder / "greet.yaml").write_text(GREET)

    assert [each["name"] for each in owner.json("new", "--list")] == [*JOBS, "greet"]
    assert len(set(JOBS)) == 20 and "lost.yaml" in owner.cli("new").err
    assert owner.json("new", "greet", "-i", "who=Ann")["next"][0] == "perdure connect github"


def test_the_wheel_has_every_template(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=Path(__file__).parents[3], check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {f"perdure/extras/catalog/jobs/{name}.yaml" for name in JOBS} <= {*wheel.namelist()}


def test_a_job_reports_to_its_maker_and_not_to_a_principal_called_me(user):
    user.cli("new", "disk-check", "--input", f"folder={user.work}")

    assert user.json("explain", "disk-check.yaml")["consumer"]["name"] == user.name
