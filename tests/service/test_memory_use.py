import asyncio
import sys
from unittest.mock import Mock, call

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


def test_a_late_library_is_frozen_once_and_only_while_few_runs_are_open(monkeypatch):
    monkeypatch.setattr(memory_use, "gc", collector := Mock())
    before = len(sys.modules) - 500

    assert memory_use.collect(before, open_runs=50) == before
    after = memory_use.collect(before, open_runs=1)
    assert memory_use.collect(after, open_runs=0) == after > before
    assert collector.mock_calls == [call.collect(), call.collect(), call.freeze(), call.collect()]
