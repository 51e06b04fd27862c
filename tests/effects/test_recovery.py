"""The gate and the ledger under the executor. Effects are counted at the tool."""

import asyncio

import pytest

from perdure.core.states import EffectState as State
from perdure.effects.executor import Pause
from perdure.tools.base import EffectClass, OutcomeUnknown, ToolError, ToolUnavailable
from tests.support.books import DAY, Send

CHANGING = [EffectClass.KEYED, EffectClass.CHECKABLE, EffectClass.OPAQUE]


async def cut_off(books, tool, *, after_acting):
    """A claim whose holder never reported."""
    intent, claim = books.start().ask_for(tool)
    if after_acting:
        await tool.run(intent.call)
    return intent, claim


@pytest.mark.parametrize("effect_class", CHANGING)
async def test_attempts_that_run_at_once_act_once(books, effect_class):
    intent = books.start().intent(Send(effect_class))
    await asyncio.gather(*(books.advance(intent) for _ in range(4)))
    effect = await books.advance(intent)
    assert (effect.state, effect.duplicate, len(intent.tool.sent)) == (State.DONE, None, 1)


@pytest.mark.parametrize("effect_class", [EffectClass.KEYED, EffectClass.CHECKABLE])
@pytest.mark.parametrize("after_acting", [False, True])
async def test_an_effect_that_was_cut_off_happens_once(books, effect_class, after_acting):
    intent, claim = await cut_off(books, Send(effect_class), after_acting=after_acting)
    books.backdate(claim, "deadline")
    assert (await books.advance(intent)).state is State.DONE
    assert len(intent.tool.sent) == 1


@pytest.mark.parametrize("effect_class", [EffectClass.CHECKABLE, EffectClass.OPAQUE])
async def test_a_claim_that_could_still_act_is_waited_for(books, effect_class):
    intent, _ = await cut_off(books, Send(effect_class), after_acting=False)
    assert isinstance(await books.advance(intent), Pause)
    assert intent.tool.sent == []


@pytest.mark.parametrize("happened", [False, True])
async def test_an_opaque_effect_that_was_cut_off_waits_for_a_ruling(books, happened):
    intent, claim = await cut_off(books, Send(), after_acting=happened)
    books.backdate(claim, "deadline")
    for _ in range(2):
        assert (await books.advance(intent)).state is State.IN_DOUBT
    assert len(intent.tool.sent) == happened
    books.rule(claim, happened=happened)
    assert (await books.advance(intent)).state is State.DONE
    assert len(intent.tool.sent) == 1


@pytest.mark.parametrize("obstacle", ["key has expired", "grant is gone"])
async def test_a_keyed_effect_is_not_resent_without_its_key_and_its_grant(books, obstacle):
    intent, claim = await cut_off(books, Send(EffectClass.KEYED), after_acting=False)
    books.backdate(claim, "deadline")
    if obstacle == "key has expired":
        books.backdate(claim, "claimed_at", 2 * DAY)
    else:
        books.grant(revoked=True)
    effect = await books.advance(intent)
    assert (effect.state, intent.tool.sent) == (State.IN_DOUBT, [])
    assert obstacle in effect.reason


@pytest.mark.parametrize(
    ("troubles", "state", "sent"),
    [
        ([ToolError("No.")], State.FAILED, 0),
        ([OutcomeUnknown("A 502.")], State.IN_DOUBT, 0),
        ([ToolUnavailable("A 429.")] * 2, State.DONE, 1),
        ([ToolUnavailable("A 429.")] * 3, State.FAILED, 0),
    ],
)
async def test_only_a_try_that_was_turned_away_is_repeated(books, troubles, state, sent):
    intent = books.start(budget={"time": "1m", "retries": 2}).intent(Send(troubles=troubles))
    for _ in range(4):
        effect = await books.advance(intent)
    assert (effect.state, len(intent.tool.sent)) == (state, sent)


async def test_each_retry_passes_the_gate_again(books):
    intent = books.start().intent(Send(troubles=[ToolUnavailable("A 429.")]))
    assert isinstance(await books.advance(intent), Pause)
    books.grant(revoked=True)
    assert (await books.advance(intent)).state is State.DENIED
    assert intent.tool.sent == []


async def test_an_approved_call_happens_once_and_is_undone_once(books):
    job = books.start(authority={})
    intent = job.intent()
    assert (await books.advance(intent)).for_person
    books.answer(books.effect(intent))
    for _ in range(2):
        await books.advance(intent)
    assert len(intent.tool.sent) == 1
    job.seal()
    for _ in range(2):
        await books.advance(job.undo(intent))
    assert (books.effect(intent).state, intent.tool.sent) == (State.COMPENSATED, [])


async def test_a_retry_waits_as_long_as_the_receiver_asks_up_to_a_minute(books):
    for asked, waited in [(0, 1), (45, 45), (3600, 60)]:
        (error := ToolUnavailable("429")).retry_after = asked
        assert (await books.advance(books.start().intent(Send(troubles=[error])))).seconds == waited


@pytest.mark.parametrize("is_last", [False, True])
async def test_what_an_attempt_left_is_removed_if_no_other_follows(books, is_last):
    class Leaving(Send):
        async def clean_up(self, call):
            raise ToolUnavailable("The server is down.")

    intent, claim = (job := books.start()).ask_for(Leaving(EffectClass.CHECKABLE))
    books.backdate(claim, "deadline")
    if is_last:
        job.seal()
    effect = await books.advance(intent)
    assert effect.state is (State.FAILED if is_last else State.DONE)
    assert ("may be left. The server is down." in (effect.reason or "")) == is_last
