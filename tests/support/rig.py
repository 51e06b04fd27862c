"""Many runs on one home, each with a script of its own and a ticket service of its own."""

import asyncio
import json
import re
import signal
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from unittest.mock import AsyncMock, patch

import psutil

from perdure import service
from perdure.client import Client
from perdure.client.validation import preflight
from perdure.core.states import EffectState
from perdure.service.supervisor.state import ServiceFolder
from tests.support import forking
from tests.support.home import Home
from tests.support.model_server import ModelServer, call
from tests.support.seam import Seam
from tests.support.ticket_service import TicketService
from tests.support.waiting import eventually, wait_for

PATIENCE = 120
WRITES = ("keyed", "checkable", "opaque")
LONG_COMMAND = call("terminal", command="echo ran >> work.txt; exec sleep 300")
SANDBOXED = {"sandbox": "bubblewrap"}
"""As a job's `authority`, for a command that is to be undone."""


def ticket(tool, title=None):
    """The model's call of one of the actions. Its ticket is titled after the action."""
    return call(tool, title=title or tool)


def _actions(url, timeout):
    body = {"json": {"title": "{param.title}"}}
    keyed = {
        "do": {"post": f"{url}/tickets", **body},
        "idempotent": True,
        "undo": {"delete": f"{url}/tickets/{{result.id}}"},
    }
    # The service counts every one of these creations and undos, whatever their keys.
    opaque = {
        "do": {"post": f"{url}/plain/tickets", **body},
        "undo": {"post": f"{url}/tickets/{{result.id}}/close"},
    }
    actions = {
        "read": {"do": {"get": f"{url}/tickets"}},
        "keyed": keyed,
        "checkable": {**opaque, "check": {"get": f"{url}/by-key/{{key}}"}},
        "opaque": opaque,
        "key_expired": {**keyed, "key_lifetime": "1s"},
        "check_broken": {**opaque, "check": {"get": f"{url}/broken"}},
    }
    common = {"description": "Tickets.", "params": {"title": "string"}, "timeout": timeout}
    return {name: common | action for name, action in actions.items()}


class Job:
    """A contract and its one run. It succeeds if the model's last reply says "Done"."""

    def __init__(self, rig, name, replies, timeout, sections):
        self.rig, self.name, self.replies = rig, name, replies
        self.tickets = rig.stack.enter_context(TicketService())
        self.asked = []
        """The step of each request that the model server got, from 0."""
        self.folder = rig.home.work / name
        self.folder.mkdir()
        self.file = self.folder / f"{name}.yaml"
        actions = _actions(self.tickets.url, timeout)
        tools = [*actions, "terminal"]
        contract = {
            "outcome": f"The job <{name}> is done.",
            "tools": tools,
            "actions": actions,
            "verifier": {"report": {"contains": "Done"}},
            "recovery": {"repairs": 0},
            "consumer": {"name": "reader", "decides": "What next.", "deliver": "file:out/{run}.md"},
            **sections,
            "budget": {"time": "10m", **sections.get("budget", {})},
        }
        rules = sections.get("authority", {})
        alone = [tool for tool in tools if tool not in rules.values()]
        contract["authority"] = {"alone": alone, "sandbox": "none", **rules}
        self.file.write_text(json.dumps(contract))

    async def start(self):
        client = self.rig.client
        checked = await asyncio.to_thread(preflight.check, self.file, client.settings, to_run=True)
        self.id = (await client.runs.start(checked, {})).id
        return self

    @property
    def workflow_id(self):
        return f"{self.name}/{self.id}"

    @property
    def created(self):
        return [each["title"] for each in self.tickets.created]

    @property
    def undone(self):
        return [each["title"] for each in self.tickets.undone]

    @property
    def delivered(self):
        return [path.read_text() for path in self.folder.glob("out/*")]

    def count(self, method, path):
        return sum((r.method, r.path) == (method, path) for r in self.tickets.requests)

    async def view(self):
        return await self.rig.client.runs.get(self.id)

    async def at_rest(self):
        """Once it has closed, or waits for a person."""
        return await self._once(lambda run: run.status != "running")

    async def closed(self):
        return await self._once(lambda run: not run.status.is_open)

    async def doubts(self):
        return await self.rig.client.effects.newest(
            run=self.id, state=EffectState.IN_DOUBT, limit=9
        )

    async def approval(self):
        assert (await self.at_rest()).status == "waiting"
        [approval] = [a for a in await self.rig.client.approvals.pending() if a.run == self.id]
        return approval

    async def waits_for(self, words, times=1):
        """Until its turn has begun a wait that the Web UI describes with these words."""
        turn = await self.rig.workflow(self, "/turn")

        async def look():
            events = (await turn.fetch_history()).events
            return sum(words.encode() in e.user_metadata.summary.data for e in events) >= times

        await eventually(look, PATIENCE)

    async def command_started(self):
        """The process of `LONG_COMMAND`."""

        def find():
            for process in psutil.process_iter(["name", "cwd"]):
                if process.info == {"name": "sleep", "cwd": str(self.folder)}:
                    return process
            return None

        return await eventually(find)

    async def _once(self, condition):
        async def look():
            return run if condition(run := await self.view()) else None

        try:
            return await eventually(look, PATIENCE)
        except AssertionError:
            raise AssertionError(f"It is stuck: {await self.view()}\n{self.rig.logs()}") from None


class Rig:
    """Its service starts as a user's does."""

    def __init__(self, root, **env):
        self.stack = ExitStack()
        self.model = self.stack.enter_context(ModelServer(record=False))
        self.model.respond = self._respond
        self.home = Home(root, **self.model.env(), **env)
        self.client = Client(self.home.settings)
        self._jobs = {}
        self._numbers = count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.home.close()
        self.stack.close()
        self.client.store.close()

    def job(self, *replies, name=None, timeout="2m", **sections):
        name = name or f"job-{next(self._numbers)}"
        self._jobs[name] = Job(self, name, replies, timeout, sections)
        return self._jobs[name]

    async def temporal(self):
        return (await self.client.dispatch()).temporal

    async def workflow(self, job, suffix=""):
        return (await self.temporal()).get_workflow_handle(job.workflow_id + suffix)

    def logs(self):
        return self.home.logs()

    def _respond(self, request):
        job = self._jobs[re.search(r"The job <(.+?)>", request.text)[1]]
        job.asked.append(request.step)
        return job.replies[request.step]


class SeamRig(Rig):
    """The test starts each worker, so no supervisor may start one of its own."""

    def __init__(self, root, temporal_address):
        super().__init__(root, TEMPORAL_ADDRESS=temporal_address)
        for name in ("ensure", "share"):
            self.stack.enter_context(patch.object(service, name, AsyncMock()))

    def start_worker(self):
        folder = ServiceFolder(self.home.path)
        folder.create()
        name = f"worker-{next(self._numbers)}"
        worker = Worker(self, self.home.path.with_name(name), folder.logs / f"{name}.log")
        self.stack.callback(worker.kill)
        self.worker = worker
        return worker


class Worker:
    def __init__(self, rig, seams, log):
        self._rig, self._seams, self.log = rig, seams, log
        seams.mkdir()
        with log.open("ab") as output:
            self._process = forking.popen(
                [sys.executable, "-m", "tests.support.seam_worker", seams],
                cwd=Path(__file__).parents[2],
                env=rig.home.env,
                stdout=output,
                stderr=output,
            )

    def wait_until_ready(self):
        def ready():
            assert self._process.poll() is None, self.log.read_text()
            return "The worker is ready" in self.log.read_text()

        wait_for(ready, PATIENCE)
        return self

    def seam(self, job, activity, side, function, *, outage=False):
        seam = Seam(self._seams, job.name, activity, function)
        seam.mark(side, *["outage"] * outage, "set")
        return seam

    def shut_out(self, job):
        """Until a thaw. On a busy machine, a retry could otherwise take the run past its window."""
        (self._seams / f"{job.name}.shut").touch()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        """While the test holds the write lock, so that the worker cannot be holding it."""

        def stop(db):
            db.connection()
            self._process.send_signal(signal.SIGSTOP)
            wait_for(lambda: psutil.Process(self._process.pid).status() == psutil.STATUS_STOPPED)

        self._rig.client.store.write_now(stop)

    def thaw(self):
        for file in self._seams.glob("*.shut"):
            file.unlink()
        self._process.send_signal(signal.SIGCONT)


async def reached(window):
    """Waits until something is held at a seam, a ticket service's hold or a model's gate."""
    if isinstance(window, Seam):
        await eventually(lambda: window.has("reached"), PATIENCE)
    else:
        await eventually(window.reached.is_set, PATIENCE)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
