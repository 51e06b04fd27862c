"""Deleting really deletes."""

import asyncio
import subprocess
from contextlib import closing
from unittest import mock

import pytest
from sqlmodel import SQLModel
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from perdure.core.errors import UsageError
from perdure.core.ids import random_id
from perdure.core.states import ApprovalScope
from perdure.service.temporal import histories
from perdure.service.temporal.rpc import unless_gone
from perdure.store import vacuum
from tests.support.conversations import Talker, converse, make_profile, reached
from tests.support.model_server import Gate, call, say
from tests.support.user import User
from tests.support.waiting import eventually

WORD = "qzxwalrusjv"


def files_with(text, folder):
    """In another process, since closing a database's file here would drop SQLite's locks on it."""
    found = subprocess.run(["grep", "-rlaF", text, folder], capture_output=True, text=True)
    return {path.rpartition("/")[2].removesuffix("-wal") for path in found.stdout.splitlines()}


def tables_with(db, *texts):
    return {
        table.name
        for table in SQLModel.metadata.sorted_tables
        for row in db.connection().execute(table.select())
        if any(text in repr(row) for text in texts)
    }


async def test_nothing_of_a_deleted_session_is_left_though_the_first_try_was_cut_off(
    make_home, store_settings, model
):
    url = store_settings.get("PERDURE_DATABASE_URL")
    home = make_home(**{"PERDURE_DATABASE_URL": url} if url else {})
    user = User(home, home.work, model)
    (home.work / "old").write_text(WORD)
    scripts = {
        f"Work on {WORD}.": [
            call(
                "terminal", command=f"echo {WORD}; seq 9000; rm -f old; echo {WORD} | tee /tmp/a >b"
            ),
            call("terminal", command=f"echo {WORD}; sleep 600", background=True),
            call("todo", tasks=[{"text": WORD}]),
            call("delegate_task", tasks=[{"goal": f"Think of {WORD}."}]),
        ],
        f"Wait for {WORD}.": [say("Never said.").held(gate := Gate())],
    }
    converse(model, scripts, summary=f"About {WORD}.")
    me = Talker(user, make_profile(user))
    with closing(me.client.store) as store:
        turns = [await me.say("Hello.")]
        branch = await me.talk.branch(me.session)
        turns.append(await me.send(f"Work on {WORD}."))
        await me.client.approvals.answer(
            (await me.asked()).id, approved=True, scope=ApprovalScope.SESSION
        )
        turns.append(await me.ended(await me.talk.compress(me.session)))
        (displaced := home.path / "trash" / turns[1].id / "1").mkdir(parents=True)
        (displaced / "notes").write_text(WORD)
        assert [*home.path.glob("undo/saved/*")] and [*home.path.glob("tmp/*/tmp/a")]
        spent = (await me.talk.session_status(me.session)).usage.input_tokens
        turns.append(await me.send(f"Wait for {WORD}."))
        await reached(gate)
        turns.append(await me.send(f"Then {WORD}."))
        assert files_with(WORD, home.path) > {"temporal.db", *["store.db"] * (not url)}

        with mock.patch.object(vacuum, "scrub", side_effect=OSError), pytest.raises(OSError):
            await me.client.sessions.delete(me.session)
        assert (await me.client.sessions.get(me.session)).is_deleted
        with pytest.raises(UsageError, match="being deleted"):
            await me.send("Anyone there?")
        command = "--profile", me.profile, "sessions", "delete", me.session[:8], "--yes"
        assert await asyncio.to_thread(user.json, *command) == {"deleted": me.session}
        gate.release()

        # An index may keep a word without the start that it shares with the one before.
        assert files_with(WORD[3:], home.path) == set()
        assert await store.read(tables_with, WORD, *(turn.id for turn in turns)) == set()
        assert await store.read(tables_with, me.session) == {"sessions"}  # The branch's origin.
        temporal = (await me.client.dispatch()).temporal

        async def none_is_listed():
            return not [each async for each in temporal.list_workflows()]

        await eventually(none_is_listed, timeout=120)

        assert [each.id for each in await me.client.sessions.newest()] == [branch]
        assert {hit.session for hit in await me.client.sessions.search("hello")} == {branch}
        me.session = branch
        assert (await me.say("Still here?")).reply == "Re: Still here?"
        config = home.path / "profiles" / me.profile / "config.yaml"
        config.write_text(f"budget: {{per_day: {{tokens: {spent}}}}}")
        assert (await me.say("And now?")).failure.layer == "budget"


@workflow.defn
class Rolling:
    @workflow.run
    async def run(self, left: int) -> None:
        if left:
            workflow.continue_as_new(left - 1)


async def test_runs_that_were_continued_are_deleted_though_no_list_has_them_yet(temporal_address):
    temporal, session, queue = await Client.connect(temporal_address), random_id(), random_id()
    names = f"session/{session}", f"session/{session}/r/turn", f"session/{random_id()}"
    runner = UnsandboxedWorkflowRunner()
    runs = []
    async with Worker(temporal, task_queue=queue, workflows=[Rolling], workflow_runner=runner):
        for name in names:
            started = await temporal.start_workflow(Rolling.run, 1, id=name, task_queue=queue)
            await started.result()
            runs += [(name, started.result_run_id), (name, (await started.describe()).run_id)]

    with mock.patch.object(temporal, "list_workflows"):
        await histories.delete(temporal, session, {"r": []})

    handles = [temporal.get_workflow_handle(name, run_id=run) for name, run in runs]
    assert len(set(runs)) == 6
    assert [bool(await unless_gone(each.describe())) for each in handles] == [False] * 4 + [
        True
    ] * 2
