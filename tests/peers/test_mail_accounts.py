"""A person's own mailbox, set up and used by command, against real IMAP and SMTP servers."""

import io
import json
import sqlite3
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from perdure.cli import sign_in_prompts, terminal_input
from perdure.cli.main import command
from perdure.config.edit import set_value
from perdure.config.settings import Settings
from perdure.integrations.email import providers
from perdure.registry.built_in import built_in
from tests.peers import mail
from tests.support.terminal import on_a_terminal
from tests.support.waiting import wait_for

pytestmark = mail.MARKS

JOB = """
outcome: The subjects of new mail.
sources:
  - {name: new, mail: %s, select: "[].subject"}
steps:
  - finish: {outcome: done, report: "New: {source.new}"}
budget: {time: 5m}
verifier:
  - command: test -f ready
consumer: {name: me, decides: What to read., deliver: "email:agent@perdure.test"}
"""
NOTE = """
outcome: A reminder, for which only the delivery needs the connection.
steps:
  - finish: {outcome: done, report: Water the plants.}
budget: {time: 5m}
verifier:
  - report: {matches: plants}
consumer: {name: me, decides: What to do., deliver: "email:agent@perdure.test"}
"""


@pytest.fixture
def rig():
    with mail.PostOffice() as running:
        yield running


@pytest.fixture
def job(rig, tmp_path):
    (tmp_path / "ready").write_text("yes")
    (file := tmp_path / "digest.yaml").write_text(JOB % rig.folder)
    return file


class SignInServer(ThreadingHTTPServer):
    """It gives out each of `tokens` in turn, and then refuses as Google does."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _TokenHandler)
        self.url, self.tokens = f"http://127.0.0.1:{self.server_port}", []


class _TokenHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        status, answer = 400, {"error": "invalid_grant"}
        if self.path == "/device":
            codes = {"device_code": "d", "user_code": "u", "verification_uri": self.server.url}
            status, answer = 200, codes | {"interval": 1, "expires_in": 60}
        elif self.server.tokens:
            token = self.server.tokens.pop(0)
            status, answer = 200, {"access_token": token, "refresh_token": "a-refresh-token"}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with SignInServer() as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


@pytest.fixture
def sign_in(quick_home, server):
    """Signs in with Gmail's settings, but at a server on loopback. Returns the link's query."""
    set_value(quick_home.settings, "CLIENT_SECRET", "a-client-secret")

    def sign_in(*tokens, host="127.0.0.1"):
        server.tokens = list(tokens)
        begun = quick_home.json(
            *("connect", "gmail", "--no-wait", "--host", host),
            *("--client-id", "id", "--client-secret-from", "CLIENT_SECRET"),
            *(f"--{each}-url={server.url}" for each in ("authorization", "token", "revocation")),
        )
        query = dict(parse_qsl(urlsplit(begun["link"]).query))
        quick_home.json("connect", "gmail", f"{server.url}?code=c&state={query['state']}")
        return query

    return sign_in


@pytest.mark.parametrize(
    ("name", "answers"), [("mail", [mail.AGENT, "id", "y"]), ("microsoft", ["id", mail.AGENT, "y"])]
)
def test_a_known_provider_takes_three_answers(rig, server, monkeypatch, capsys, name, answers):
    urls = {f"{each}_url": f"{server.url}/{each}" for each in ("authorization", "token", "device")}
    kind = providers.CONNECTIONS["microsoft"]
    local = replace(kind, oauth=replace(kind.oauth, hosts=("127.0.0.1",), **urls))
    monkeypatch.setitem(built_in("connection"), "microsoft", local)
    servers = rig.config["imap"], rig.config["smtp"]
    known = providers.MailProvider(r"perdure\.test", *servers, None, "microsoft")
    monkeypatch.setattr(providers, "_PROVIDERS", [known])
    monkeypatch.setattr(terminal_input, "is_available", lambda: True)
    monkeypatch.setattr(sign_in_prompts, "has_browser", lambda: False)
    server.tokens = ["valid-token-1"]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join([*answers, ""])))

    command().main(["connect", name], standalone_mode=False)

    config = Settings().config()
    assert "entra.microsoft.com" in capsys.readouterr().err
    assert config.mail["perdure"].connection == config.channels.email.connection == "microsoft"
    assert config.channels.email.imap is None


def test_a_new_password_may_be_retyped_and_replaces_the_channels_copy(rig, monkeypatch):
    settings, login = Settings(), {"address": mail.AGENT}
    set_value(settings, "mail.own", json.dumps(login | {"imap": rig.config["imap"]}))
    set_value(settings, "channels.email", json.dumps(login | {"smtp": rig.config["smtp"]}))
    for name in (names := ("MAIL_OWN_PASSWORD", "EMAIL_PASSWORD")):
        set_value(settings, name, "an-old-password")
    answers = iter([mail.AGENT, f"127.0.0.1:{rig.imap_port}", "mistyped", mail.PASSWORD])
    monkeypatch.setattr(terminal_input, "is_available", lambda: True)
    monkeypatch.setattr(terminal_input, "prompt", lambda *_, **__: next(answers))
    monkeypatch.setattr(terminal_input, "confirm", lambda text, **_: "again" in text)

    command().main(["connect", "mail"], standalone_mode=False)

    assert [*map(settings.get, names)] == [mail.PASSWORD] * 2
    assert [*settings.config().mail] == ["own"]


def test_four_answers_give_a_job_that_loses_no_mail_and_reads_none_of_its_own(rig, quick_home, job):
    home, ready = quick_home, job.with_name("ready")
    on_a_terminal(
        home,
        ["connect", "mail"],
        ("address", mail.AGENT),
        ("IMAP server", f"127.0.0.1:{rig.imap_port}"),
        ("(not shown): ", mail.PASSWORD),
        ("SMTP server", f"127.0.0.1:{rig.smtp_port}"),
    )
    assert home.settings.config().channels.email.imap is None
    ready.unlink()
    home.cli("run", str(job), check=1)
    with closing(sqlite3.connect(home.settings.home / "store.db")) as db, db:
        db.execute("UPDATE runs SET created_at = datetime(created_at, '-3 days')")
    rig.deliver(b"Subject: First\r\n\r\nIt came after that run.", time.time() - 2 * 24 * 3600)
    ready.write_text("yes")

    home.cli("run", str(job))
    report = wait_for(lambda: next((m for m in rig.sent if "New" in m["Subject"]), None))
    rig.deliver(report.as_bytes())
    rig.write("ann@people.test", "Hello.", subject="Second")
    second = home.json("run", str(job))

    assert report["Subject"] == 'digest: New: ["First"]'
    assert second["report"] == 'New: ["Second"]'
    refused = home.cli("--as", "sam", "run", str(job), check=False)
    assert refused.returncode and "You have no mail account" in refused.stderr


def test_tokens_are_renewed_when_refused_and_a_run_waits_for_a_sign_in(
    rig, quick_home, job, sign_in
):
    home, login = quick_home, {"address": mail.AGENT, "connection": "gmail"}
    set_value(home.settings, "mail.own", json.dumps(login | {"imap": rig.config["imap"]}))
    settings = [
        f"--set={k}={json.dumps(v)}" for k, v in (login | {"smtp": rig.config["smtp"]}).items()
    ]
    rig.write("ann@people.test", "Hello.", subject="First")

    query = sign_in("ended-token-1", "valid-token-2")
    home.cli("channels", "add", "email", *settings)
    assert (query["scope"], query["access_type"]) == ("https://mail.google.com/", "offline")

    sign_in("ended-token-3")
    run = home.json("run", str(job), "--detach")
    wait_for(lambda: home.json("connections", "list")[0]["waiting"] == [run["id"]])
    assert "perdure connect gmail" in home.cli("channels", "check", check=False).stdout
    sign_in("ended-token-4", "valid-token-5")
    wait_for(lambda: any(each["Subject"] == 'digest: New: ["First"]' for each in rig.sent))

    (note := job.with_name("note.yaml")).write_text(NOTE)
    sign_in("ended-token-7")
    run = home.json("run", str(note), "--detach")
    wait_for(lambda: home.json("connections", "list")[0]["waiting"] == [run["id"]])
    sign_in("valid-token-8")
    wait_for(lambda: any(each["Subject"] == "note: Water the plants." for each in rig.sent))

    sign_in("valid-token-6", host="imap.b.test")
    assert "goes only to imap.b.test" in home.cli("run", str(job), check=False).stdout
    assert "-token-" not in home.logs()
