"""A home whose background service runs the gateway and the worker, and a person who talks to it."""

import json
import re

from perdure import service
from tests.support.conversations import converse
from tests.support.model_server import call
from tests.support.user import REQUIRED
from tests.support.waiting import wait_for


class Presence:
    def __init__(self, home, model, rig):
        self.home, self.model, self.rig = home, model, rig
        self._heard = set()
        home.env |= model.env()
        rig.install(home.path)
        with (home.path / "config.yaml").open("a") as config:
            config.write("chat: {authority: {ask: write_file}}\n")
        converse(model)

    def hear(self, words):
        """The first message with these words that was not heard before."""

        def find():
            new = (each for each in self.rig.posted() if each.id not in self._heard)
            return next((each for each in new if words in each.text), None)

        try:
            posted = wait_for(find, timeout=120)
        except AssertionError:
            raise AssertionError(f"No {words!r} in {self.rig.posted()}") from None
        self._heard.add(posted.id)
        return posted

    def ask(self, text, words=None, **options):
        self.rig.say("ann", text, **options)
        return self.hear(words or f"Re: {text}")

    def gateway_pid(self):
        return next((each.pid for each in service.status(self.home.settings).gateways), None)

    def pair(self, *options):
        self.home.cli("up")
        wait_for(lambda: f"{self.rig.name}: listening as" in self.home.logs(), timeout=120)
        code = re.search(r"approve (\w+)", self.ask("Hello?", "not paired").text)[1]
        assert not self.model.requests
        self.home.cli(
            "pairing", "approve", code, *options or ("--principal=owner", "--workspace=.")
        )

    def approve_an_effect(self):
        converse(self.model, {"Write it.": [call("write_file", path="a.txt", content="A")]})
        card = self.ask("Write it.", "needs your approval")
        assert not (self.home.work / "a.txt").exists()
        self.ask(re.search(r"[/!]approve \w+", card.text)[0], "Re: Write it.", reply_to=card)
        assert (self.home.work / "a.txt").read_text() == "A"

    def reject_a_scheduled_report(self, target):
        self.model.script("The disk is **91%** full.")
        consumer = {"name": "owner", "decides": "Whether to buy a disk.", "deliver": target}
        contract = REQUIRED | {
            "trigger": {"every": "5s"},
            "stop": {"runs": 1},
            "consumer": consumer,
        }
        (self.home.work / "disk.yaml").write_text(json.dumps(contract))
        self.home.cli("apply", "disk.yaml", "--unproven")
        report = self.hear("91%")
        assert "<b>91%</b>" in report.raw

        converse(self.model)
        self.ask("Which disk?", reply_to=report)
        assert "91%" in self.model.requests[-1].text

        command, run = re.search(r"[/!]reject (\w+)", report.text).group(0, 1)
        self.ask(f"{command} Wrong disk.", "Rejected", reply_to=report)
        item = self.home.json("inbox", run)
        assert (item["verdict"], item["why"]) == ("rejected", "Wrong disk.")
