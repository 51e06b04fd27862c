"""What the ledger says of a call that meets a lapse, and tokens in targets and MCP servers."""

import asyncio
from dataclasses import replace

import pytest

from perdure.channels import Notification, NotificationKind
from perdure.config.sections.mcp import McpServer
from perdure.connections.errors import SignInNeeded, TokenUnavailable, TokenWithheld
from perdure.core.ids import OWNER
from perdure.core.states import EffectState
from perdure.effects import lifecycle, sign_in_waits
from perdure.effects.delivery import DeliveryTool
from perdure.effects.executor import Executor
from perdure.schedules import lease
from perdure.store import connections, effects, runs
from perdure.tools.base import EffectClass, Invocation, OutcomeUnknown, ToolEnvironment, ToolError
from perdure.tools.mcp.launch import launch_of
from tests.support.books import Send

LAPSE = SignInNeeded("work", "it was revoked")


async def attempt(books, intent):
    known = books.store.read_now(effects.get, intent.id)
    return await Executor(books.store, intent).advance(known)


async def test_a_lapse_leaves_nothing_in_doubt_and_uses_up_no_retry(books):
    intent = books.start(budget={"retries": 0, "time": "1m"}).intent(Send(troubles=[LAPSE]))
    with pytest.raises(SignInNeeded):
        await attempt(books, intent)
    assert (await attempt(books, intent)).state is EffectState.DONE


@pytest.mark.parametrize("has_let_go", [False, True])
def test_a_run_whose_report_waits_for_a_sign_in_blocks_no_other(books, has_let_go):
    run_id = books.start().id

    def blocker(db):
        sign_in_waits.park(db, run_id, SignInNeeded("work", "it was revoked"))
        (run := runs.lock(db, run_id)).has_let_go = has_let_go
        return lease.blocker(db, run.principal, run.contract)

    assert (books.store.write_now(blocker) is None) == has_let_go


def test_a_parent_looks_again_when_its_item_waits_for_a_sign_in_and_after_it(books):
    parent, item = books.start().id, books.start().id

    def wait_and_go_on(db):
        runs.lock(db, item).parent_id = parent
        sign_in_waits.park(db, item, SignInNeeded("work", "it was revoked"))
        while_waiting = runs.get(db, parent).decisions
        sign_in_waits.release(db, *connections.waits_of(db, item))
        return while_waiting, runs.get(db, parent).decisions

    assert books.store.write_now(wait_and_go_on) == (1, 2)


def test_a_removed_connection_stays_listed_only_while_a_run_waits_for_it(books):
    run = books.start().id

    def remove_twice(db):
        sign_in_waits.park(db, run, SignInNeeded("work", "it was revoked"))
        connections.delete(db, OWNER, "work")
        [listed] = connections.waited_for(db, run)
        db.delete(*connections.waits_of(db, run))
        connections.delete(db, OWNER, "work")
        return listed.problem, connections.of(db)

    assert books.store.write_now(remove_twice) == ("it was removed while runs wait for it", [])


async def test_a_server_that_gives_no_token_is_tried_again(books):
    intent = books.start().intent(Send(troubles=[TokenUnavailable("It answered 503.")]))
    assert "another try" in (await attempt(books, intent)).why
    assert (await attempt(books, intent)).state is EffectState.DONE


async def test_a_lapse_at_a_resend_says_nothing_of_the_first_send(books):
    tool = Send(EffectClass.KEYED, troubles=[OutcomeUnknown("No answer."), LAPSE])
    await attempt(books, intent := books.start().intent(tool))
    with pytest.raises(SignInNeeded):
        await attempt(books, intent)
    assert books.effect(intent).state is EffectState.STARTED
    assert (await attempt(books, intent)).state is EffectState.DONE


async def test_an_undo_that_a_person_asks_for_is_told_at_once(books, monkeypatch):
    job = books.start()
    await attempt(books, intent := job.intent())
    job.seal()
    books.store.write_now(lifecycle.close, job.run.id)

    async def lapsed(*_):
        raise LAPSE

    monkeypatch.setattr(intent.tool, "undo", lapsed)
    await attempt(books, job.undo(intent, "by hand"))
    assert books.effect(intent).state is EffectState.COMPENSATION_FAILED
    assert "perdure connect work" in books.effect(intent).reason


async def test_a_target_may_hold_a_token(connect, server, tmp_path):
    work = await connect()
    env = ToolEnvironment(work.settings, tmp_path, store=work.store)
    target = f"webhook:{server.url}/hook?access_token={{connection.work}}"
    tool = DeliveryTool(target, Notification("run", "job", "Subject", "Text"), env)
    await tool.run(Invocation(env, {}, "key"))
    assert server.calls == [("POST", "/hook", 200)]


@pytest.mark.parametrize("form", ["webhook:{url}/hook?t=", "json://{host}/hook?t="])
async def test_a_target_takes_a_token_only_to_its_hosts(connect, server, tmp_path, form):
    work = await connect(hosts=("127.0.0.1:9",))
    env = ToolEnvironment(work.settings, tmp_path, store=work.store)
    start = form.format(url=server.url, host=server.url.removeprefix("http://"))
    tool = DeliveryTool(start + "{connection.work}", Notification("run", "job", "A", "B"), env)
    with pytest.raises(TokenWithheld, match="goes only to"):
        await tool.run(Invocation(env, {}, "key"))
    assert server.calls == []


async def test_a_link_does_not_wait_for_the_sign_in_that_it_asks_for(connect, server, tmp_path):
    work = await connect()
    server.revoke_all()
    with pytest.raises(SignInNeeded):
        await work.access_token(await work.access_token())
    env = ToolEnvironment(work.settings, tmp_path, store=work.store)
    link = Notification("run", "job", "Subject", "Text", NotificationKind.SIGN_IN)
    tool = DeliveryTool(f"webhook:{server.url}/hook?t={{connection.work}}", link, env)
    with pytest.raises(ToolError, match="needs a sign-in"):
        await tool.run(Invocation(env, {}, "key"))


async def test_an_mcp_server_gets_the_token_of_whoever_calls(connect, server):
    work = await connect(hosts=("127.0.0.1",))
    stated = McpServer(url=server.url, headers={"X-Key": "{connection.work}"})
    launch = launch_of("shop", stated, work.settings, None)
    own = await asyncio.to_thread(launch.for_principal, "owner", work.store)
    assert own.headers == {"X-Key": await work.access_token()}
    with pytest.raises(SignInNeeded):
        await asyncio.to_thread(launch.for_principal, "mallory", work.store)
    with pytest.raises(ToolError, match="goes only to"):
        elsewhere = replace(launch, url="https://example.com")
        await asyncio.to_thread(elsewhere.for_principal, "owner", work.store)
