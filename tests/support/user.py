"""Someone who uses the real commands, against a real server and worker that many tests share.

The commands run in this process, which saves their imports each time. Each user is a principal of
their own, with a folder and a model server of their own, so that tests do not meet.
"""

import io
import json
import os
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from unittest import mock

import pytest

from perdure.cli.main import main
from perdure.core.ids import random_id
from tests.support.home import Home
from tests.support.model_server import ModelServer
from tests.support.receiver import Receiver
from tests.support.ticket_service import TicketService
from tests.support.waiting import wait_for

REQUIRED = {
    "outcome": "The job is done.",
    "budget": {"model_calls": 20},
    "verifier": {"report": {"matches": "."}},
    "consumer": {"name": "reader", "decides": "What to do next."},
}


@dataclass
class Said:
    code: int
    out: str
    err: str


class User:
    def __init__(self, home, work, model):
        self.home = home
        self.work = work
        self.model = model
        self.name = f"user-{random_id()}"
        self.env = {**home.env, **model.env()}
        self.applied = set()

    def contract(self, name="job", **fields):
        path = self.work / f"{name}.yaml"
        path.write_text(json.dumps(REQUIRED | fields, indent=1))
        return path

    def cli(self, *args, code=0, name=None):
        """Runs `perdure` with no terminal, and checks its exit code unless `code` is None."""
        out, err = io.StringIO(), io.StringIO()
        with (
            mock.patch.dict(os.environ, self.env, clear=True),
            mock.patch.object(sys, "argv", ["perdure", "--as", name or self.name, *map(str, args)]),
            mock.patch.object(sys, "stdin", io.StringIO()),
            chdir(self.work),
            redirect_stdout(out),
            redirect_stderr(err),
            pytest.raises(SystemExit) as exited,
        ):
            main()
        said = Said(exited.value.code, out.getvalue(), err.getvalue())
        assert code in (None, said.code), f"perdure {args}: {said.code}\n{said.out}\n{said.err}"
        return said

    def json(self, *args, **options):
        return json.loads(self.cli(*args, "--json", **options).out)

    def run(self, *args, code=0, **fields):
        """Writes a contract, runs it, and returns the run."""
        return self.json("run", self.contract(**fields), *args, code=code)

    def start(self, *args, **fields):
        """Like `run`, but returns the run's id at once."""
        return self.run("--detach", *args, **fields)["id"]

    def wait(self, run_id, code=0):
        return self.json("runs", "wait", run_id, code=code)

    def apply(self, name="job", **fields):
        """Writes a contract, applies it with no proof, and returns the change."""
        self.applied.add(name)
        [change] = self.json("apply", self.contract(name, **fields), "--unproven")
        return change

    def trigger(self, name="job", code=0):
        return self.wait(self.json("schedules", "trigger", name)["id"], code=code)

    def runs(self, *statuses, at_least=0):
        """Oldest first, once there are enough of them with one of these statuses."""

        def enough():
            found = [
                r for r in self.json("runs", "list") if r["status"] in statuses or not statuses
            ]
            time.sleep(0.3 if len(found) < at_least else 0)
            return len(found) >= at_least and [found[::-1]]

        return wait_for(enough, timeout=120)[0]

    def told(self):
        """The tool results in the model's latest request."""
        return self.model.requests[-1].tool_results


def states(run):
    return [(effect["tool"], effect["state"]) for effect in run["effects"]]


def ticket_action(tickets, **options):
    """An action that opens a ticket at a receiver that knows no keys, unless it is `idempotent`."""
    path = "tickets" if options.get("idempotent") else "plain/tickets"
    return {
        "params": {"title": "string"},
        "do": {"post": f"{tickets.url}/{path}", "json": {"title": "{param.title}"}},
        "undo": {"delete": f"{tickets.url}/tickets/{{result.id}}"},
        **options,
    }


def titles(found):
    return [ticket["title"] for ticket in found]


@pytest.fixture(scope="session")
def shared_home(temporal_address, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("shared"), TEMPORAL_ADDRESS=temporal_address)
    home.cold = True  # so that most runs are on a worker that started as a user's does
    home.cli("up")
    home.cold = False
    yield home
    home.close()


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def tickets():
    with TicketService() as service:
        yield service


@pytest.fixture
def user(shared_home, tmp_path, model):
    user = User(shared_home, tmp_path, model)
    yield user
    for name in user.applied:
        user.cli("schedules", "delete", name, code=None)


@pytest.fixture
def receiver():
    with Receiver() as service:
        yield service
