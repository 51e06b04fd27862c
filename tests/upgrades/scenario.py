"""A user's day that leaves a row in every table, and a history of every workflow."""

import asyncio
import re
import time
from contextlib import closing
from datetime import UTC, datetime

import httpx2
from standardwebhooks import Webhook

from perdure.store import heartbeats
from perdure.store.database import Store
from perdure.store.tables.hosts import HeartbeatRow
from tests.support.conversations import Talker, is_sub_agent, is_summary, latest_message
from tests.support.http_server import serving
from tests.support.model_server import call
from tests.support.oauth_server import CLIENT, OAuthServer, agree
from tests.support.user import ticket_action
from tests.support.waiting import wait_for

HOST = "recorder"
SKILL = "---\nname: brew\ndescription: How to make tea.\n---\nWarm the pot.\n"
PICTURE = b"\x89PNG\r\n\0\xff"
SECRET = "whsec_c3RhbmQtaW4tc2VjcmV0LWZvci10ZXN0cw=="
SCRIPTS = {
    "Learn about the walrus.": [
        call("memory", action="add", target="user", content="Likes walruses."),
        call("skill_manage", action="create", name="brew", content=SKILL),
        call("todo", items=[{"text": "Brew.", "status": "pending"}]),
    ],
    "Hand it on.": [call("delegate_task", tasks=[{"goal": "Count to three."}])],
    "Ask me.": [call("clarify", question="Green or black?")],
    "Edit the notes.": [
        call("write_file", path="notes.txt", content="after"),
        call("terminal", command="echo after > log.txt; seq -s , 9000"),
    ],
    "Open a ticket.": [call("open", title="waited"), "It is open."],
}


def respond(request):
    if is_summary(request) or is_sub_agent(request):
        return "They spoke of a walrus."
    message, replies = latest_message(request)
    asked = request.system + message  # A contract's outcome is in the former.
    script = next((steps for words, steps in SCRIPTS.items() if words in asked), ())
    return script[replies] if replies < len(script) else "Done."


def deliver(url):
    """The one delivery that the webhook has had."""
    sent, body = datetime.now(UTC), '{"type": "push"}'
    headers = {
        "webhook-id": "delivery-1",
        "webhook-timestamp": str(int(sent.timestamp())),
        "webhook-signature": Webhook(SECRET).sign("delivery-1", sent, body),
    }
    return httpx2.post(f"{url}/hooks/hooked", content=body, headers=headers, timeout=60).json()


def post(url, token, route, key, **body):
    headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": key}
    answer = httpx2.post(f"{url}/v1/{route}", json=body, headers=headers, timeout=60)
    return answer.raise_for_status().json()


class Scenario:
    def __init__(self, user, tickets, telegram):
        self.user, self.tickets, self.telegram = user, tickets, telegram
        self.facts = {}

    def play(self):
        """Returns what the user knows afterwards."""
        self.user.model.respond = respond
        self.telegram.install(self.user.home.path)
        (self.user.home.path / "host").write_text(HOST)
        for name, value in {**self.user.model.env(), "HOOK_SECRET": SECRET}.items():
            with (self.user.home.path / ".env").open("a") as file:
                file.write(f"{name}={value}\n")
        for part in (
            self.prune,
            self.jobs,
            self.files,
            self.schedule,
            self.talk,
            self.http,
            self.chat,
            self.lapse,
        ):
            part()
        self.leave_open()
        return self.facts

    def prune(self):
        for _ in range(2):
            self.user.cli("accept", self.user.run(name="old")["id"])
        time.sleep(2)
        self.user.cli("prune", "--older-than", "1s")

    def jobs(self):
        user, opens = self.user, {"authority": {"alone": "open"}}
        for name in ("notes.txt", "log.txt"):
            (user.work / name).write_text("before")
        self.facts["edited"] = user.run(
            name="edit",
            outcome="Edit the notes.",
            sources=[{"file": "notes.txt"}],
            tools=["write_file", "terminal"],
            authority={"alone": ["write_file", "terminal"]},
        )["id"]
        once = {"open": ticket_action(self.tickets, once_per="{param.title}")}
        user.run(name="once", actions=once, steps=[{"open": {"title": "once"}}], **opens)
        user.run(
            name="fails",
            code=1,
            actions={"open": ticket_action(self.tickets, idempotent=True)},
            steps=[{"open": {"title": "undone"}}],
            verifier={"file": "missing.txt"},
            **opens,
        )
        (user.work / "rows.csv").write_text("city\nKöln\nLima\n")
        user.cli("batch", "rows.csv", "--prompt", "Describe {city}.")

    def files(self):
        """Leaves a command's saved files, a move, and the trash of an undo."""
        user, alone = self.user, {"authority": {"alone": "terminal"}}
        for name in ("moved.png", "deleted.png"):
            (user.work / name).write_bytes(PICTURE)
        tidy = "mkdir archive empty && mv moved.png archive/ && rm deleted.png"
        steps = [{"terminal": {"command": tidy}}]
        self.facts["tidied"] = user.run(name="tidy", steps=steps, **alone)["id"]
        assert [*user.home.path.glob(f"undo/saved/{self.facts['tidied']}.*.zip")], "No supervisor."
        steps = [{"terminal": {"command": "echo displaced > draft.txt"}}]
        self.facts["trashed"] = user.run(name="draft", steps=steps, **alone)["id"]
        user.cli("compensate", self.facts["trashed"], "--yes")

    def schedule(self):
        self.user.apply("daily", trigger={"every": "1d"})
        self.user.apply("soon", trigger={"every": "5s"})
        wait_for(lambda: self.user.json("runs", "list", "--contract", "soon"))
        self.user.cli("schedules", "pause", "soon")
        self.user.cli("reject", self.user.trigger("daily")["id"], "--why", "Too long.")

    def talk(self):
        session = self.user.json("ask", "Learn about the walrus.")["session"]
        for message in ("Hand it on.", *["Go on. " * 100] * 3):
            self.user.cli("ask", message, "--session", session)
        asyncio.run(self.compress(session))
        self.facts["session"] = session

    async def compress(self, session):
        me = Talker(self.user, session=session)
        with closing(me.client.store):
            await me.ended(await me.talk.compress(session))

    def http(self):
        token = self.facts["token"] = self.user.cli("tokens", "create").out.strip()
        self.user.apply("hooked", trigger={"webhook": {"secret": "HOOK_SECRET"}})
        with serving(self.user.env) as served:
            self.user.cli("config", "set", "serve.public_url", served.url)
            self.user.cli("inbox", "--web")
            self.user.cli("config", "unset", "serve.public_url")
            self.facts["hooked"] = deliver(served.url)["run"]
            self.facts["keyed"] = post(served.url, token, "runs", "key-1", contract="daily")["id"]
            messages = [{"role": "user", "content": "Hello."}]
            post(served.url, token, "chat/completions", "key-2", model="default", messages=messages)
        for name in ("hooked", "keyed"):
            self.user.wait(self.facts[name])

    def chat(self):
        def heard(person, text, words):
            before = len(self.telegram.posted())
            self.telegram.say(person, text)

            def told():
                return [p.text for p in self.telegram.posted()[before:] if words in p.text]

            return wait_for(told, timeout=120)[0]

        code = re.search(r"approve (\w+)", heard("ann", "Hi.", "code"))[1]
        self.user.cli("pairing", "approve", code, "--principal", "ann")
        heard("stranger", "Hi.", "code")
        heard("ann", "Hello.", "Done.")
        heard("ann", "Ask me.", "Green or black?")

    def lapse(self):
        """Leaves a run that waits for a sign-in."""
        user, name = self.user, "cal"
        with OAuthServer() as server:
            client = "--issuer", server.url, "--client-id", CLIENT
            begun = user.json("connect", "crm", *client, "--no-wait", name=name)
            user.cli("connect", "crm", agree(begun["link"]), name=name)
            server.revoke_all()
            page = {"url": server.url, "headers": {"Authorization": "Bearer {connection.crm}"}}
            user.cli("run", user.contract("lapsed", sources=[page]), code=3, name=name)
            wait_for(lambda: user.json("connections", "list", name=name)[0]["link"])

    def leave_open(self):
        (self.user.work / "todo.json").write_text('["a"]')
        each = self.user.contract(
            "each",
            sources={"name": "todo", "file": "todo.json"},
            for_each={"source": "todo"},
            steps={"write_file": {"path": "{item}.txt", "content": "{item}"}},
            authority={"ask": "write_file"},
        )
        self.user.cli("run", each, code=3, name="bea")
        self.facts["waiting"] = self.user.start(
            name="waits",
            outcome="Open a ticket.",
            actions={"open": ticket_action(self.tickets)},
            tools=["open"],
            authority={"ask": "open"},
            consumer={"name": "reader", "decides": "What next.", "deliver": "file:told.md"},
        )
        wait_for((self.user.work / "told.approval.md").exists, timeout=120)
        time.sleep(1)
        # Only workers on PostgreSQL write these.
        with closing(Store.open(self.user.home.settings)) as store:
            store.write_now(heartbeats.beat, HeartbeatRow(id="1", host=HOST, machine=HOST, pid=1))
