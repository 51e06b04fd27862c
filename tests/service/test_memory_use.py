import asyncio

from perdure.activities.context import WorkerContext
from perdure.service import memory_use
from perdure.store.database import Store
from tests.support.model_server import Gate, say


def test_a_worker_forgets_a_run_that_another_has_closed(user, model):
    model.script(say("Done.").held(gate := Gate()))
    run = user.start()
    other = WorkerContext(user.home.settings, Store.open(user.home.settings), None)
    asyncio.run(other.run_context(run))
    asyncio.run(memory_use.forget_closed_runs(other))
    assert other.known_runs() == {run}

    gate.release()
    user.wait(run)
    asyncio.run(memory_use.forget_closed_runs(other))

    assert other.known_runs() == set()
    other.store.close()
