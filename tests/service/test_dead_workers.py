import os
import signal

import pytest

from perdure import service
from perdure.activities.context import WorkerContext
from perdure.service import dead_workers, memory_use
from perdure.service.supervisor.processes import Process
from perdure.service.temporal.dispatch import Dispatch
from perdure.store.database import Store
from tests.support.model_server import Gate, attempts, say
from tests.support.user import User


@pytest.fixture
async def held(quick_home, model):
    """A run whose first model call never ends, and a way to Temporal."""
    model.script(attempts(say("Lost.").held(gate := Gate()), say("Done.")))
    quick_home.env |= model.env()
    user = User(quick_home, quick_home.work, model)
    run = user.home.json("run", user.contract(), "--detach")
    assert gate.reached.wait(60)
    store = Store.open(quick_home.settings)
    yield (
        user,
        run,
        Dispatch(quick_home.settings, store, await service.connect(quick_home.settings)),
    )
    store.close()


async def pending(dispatch, run):
    parent = await dispatch.temporal.get_workflow_handle(run["workflow_id"]).describe()
    [child] = parent.raw_description.pending_children
    turn = await dispatch.temporal.get_workflow_handle(child.workflow_id).describe()
    [activity] = turn.raw_description.pending_activities
    return activity


async def test_only_a_dead_workers_activity_is_retried(quick_home, held):
    user, run, dispatch = held
    await dead_workers.retry_their_activities(dispatch)
    assert (await pending(dispatch, run)).last_failure.message != "Its worker died."

    os.kill(quick_home.supervisor_pid(), signal.SIGKILL)
    await Process.of(quick_home.worker_pid()).kill()
    await dead_workers.retry_their_activities(dispatch)

    assert (await pending(dispatch, run)).last_failure.message == "Its worker died."
    assert user.home.json("runs", "wait", run["id"])["report"] == "Done."


async def test_a_worker_forgets_a_run_that_another_has_closed(held):
    user, run, dispatch = held
    other = WorkerContext(dispatch.settings, dispatch.store, dispatch)
    await other.run_context(run["id"])
    await memory_use.forget_closed_runs(other)
    assert other.known_runs() == {run["id"]}

    user.home.cli("runs", "cancel", run["id"])
    await memory_use.forget_closed_runs(other)

    assert other.known_runs() == set()
