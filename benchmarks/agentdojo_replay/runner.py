"""Takes a run through the worker's own activities, in order, with no Temporal between them."""

import json

from temporalio.testing import ActivityEnvironment

from perdure.activities.context import WorkerContext
from perdure.activities.model.step import ModelActivities
from perdure.activities.payloads import StepRef
from perdure.activities.run.start import StartActivities
from perdure.activities.tools.calls import ToolActivities
from perdure.client.runs import submission
from perdure.client.validation import preflight
from perdure.config.settings import Settings
from perdure.core.ids import OWNER, random_id
from perdure.core.states import RunStatus
from perdure.effects import approvals, lifecycle
from perdure.store import effects, runs
from perdure.store.database import Store
from perdure.store.tables import RunRow


class Runner:
    def __init__(self, folder):
        self.work = folder / "work"
        self.work.mkdir()
        self.settings = Settings({"PERDURE_HOME": str(folder / "home")})
        self.store = Store.open(self.settings)
        self.worker = WorkerContext(self.settings, self.store, dispatch=None)
        self.activity = ActivityEnvironment().run

    def load(self, contract):
        """Checks it as `perdure run` does."""
        (path := self.work / f"job-{random_id()}.yaml").write_text(json.dumps(contract))
        checked = preflight.check(path, self.settings, model=self._model([]), to_run=True)
        return checked, submission.version_of(checked)

    async def run(self, loaded, calls, approves):
        """The model makes one call at each step. Returns the positions of those that asked."""
        run_id = await self.store.write(_create, *loaded, self._model(calls))
        start, model, tools = (
            StartActivities(self.worker),
            ModelActivities(self.worker),
            ToolActivities(self.worker),
        )
        agent = (await self.activity(start.admit, run_id)).transcript_id
        assert await self.activity(start.write_first_prompt, run_id)
        asked = []
        for position in range(len(calls)):
            reply = await self.activity(model.call_model, StepRef(run_id, agent, position + 1))
            [[call]] = reply.batches
            while pause := (await self.activity(tools.call_tool, call)).pause:
                assert pause.for_person, pause.why
                asked.append(position)
                await self.store.write(_answer, approves(position))
        await self.store.write(_end, run_id)
        self.worker.forget(run_id)
        return asked

    def _model(self, calls):
        replies = [*({"call": {name: arguments}} for name, arguments in calls), {"say": "Done."}]
        (path := self.work / "script.yaml").write_text(json.dumps(replies))
        return f"scripted/{path}"


def _create(db, checked, version, model):
    submission.grant_tools(db, OWNER, checked)
    name = checked.contract.name
    run = RunRow(id=random_id(), principal=OWNER, contract=name, version_id=version.id, model=model)
    return runs.create(db, run, version.but()).id


def _answer(db, approved):
    [(approval, _)] = effects.approvals(db, OWNER)
    approvals.answer(db, OWNER, approval.id, approved=approved, reason=None)


def _end(db, run_id):
    lifecycle.seal(db, run_id, RunStatus.SUCCEEDED, report="Done.")
    lifecycle.close(db, run_id)
