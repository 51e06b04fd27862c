import asyncio
import os
from unittest import mock

import pytest

import perdure
from tests.support.conversations import reached
from tests.support.model_server import Gate, call, error, say


@pytest.fixture
async def runtime(user):
    with mock.patch.dict(os.environ, user.env, clear=True):
        async with perdure.AsyncPerdure(principal=user.name) as opened:
            yield opened


async def test_rollouts_at_once_meet_neither_each_other_nor_the_reader(
    user, model, runtime, receiver
):
    (user.work / "seed.txt").write_text("seed")
    model.script(
        call("read_file", path="seed.txt"),
        call("write_file", path="seed.txt", content="x"),
        "Done.",
    )
    contract = user.contract(
        tools=["read_file", "write_file"],
        state={"seen": 0},
        verifier={"file": "seed.txt"},
        consumer={"name": "reader", "decides": "What next.", "deliver": f"webhook:{receiver.url}"},
    )

    done = await asyncio.gather(*(runtime.rollout(contract, scratch=True) for _ in range(4)))

    assert [(each.reward, each.verified) for each in done] == [(1.0, True)] * 4
    assert all("seed" in each.messages[3]["content"] for each in done)
    assert done[0].examples == [{"messages": done[0].messages, "tools": done[0].tools}]
    assert (user.work / "seed.txt").read_text() == "seed"
    assert (receiver.requests, await asyncio.to_thread(user.json, "inbox")) == ([], [])
    assert "job" not in (await asyncio.to_thread(user.cli, "review")).out


@pytest.mark.parametrize(
    ("approver", "status", "reward"),
    [({}, "failed", 0.0), ({"approver": "boss"}, "cancelled", None)],
)
async def test_a_rollout_never_waits_for_a_person(user, model, runtime, approver, status, reward):
    model.script(call("write_file", path="a.txt", content="a"), "I was not allowed.")
    contract = user.contract(
        tools=["write_file"],
        authority={"ask": ["write_file"], **approver},
        verifier={"file": "a.txt"},
        recovery={"repairs": 0},
    )

    done = await runtime.rollout(contract)

    assert (done.run.status, done.reward) == (status, reward)
    assert done.messages[3]["role"] == "tool"


async def test_a_providers_error_earns_nothing_and_a_cancelled_call_ends_its_run(
    user, model, runtime
):
    model.script(error(400))
    failed = await runtime.rollout(user.contract())
    assert (failed.run.failure.layer, failed.reward, failed.examples) == ("provider", None, [])

    model.script(say("Late.").held(gate := Gate()))
    playing = asyncio.create_task(runtime.rollout(user.contract()))
    await reached(gate)
    playing.cancel()
    with pytest.raises(asyncio.CancelledError):
        await playing
    gate.release()
    assert [run["status"] for run in await asyncio.to_thread(user.runs)] == ["failed", "cancelled"]
