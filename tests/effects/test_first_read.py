"""A tool's first read is in the ledger before its call runs, and is then never made again."""

import pytest

from perdure.core.states import EffectState as State
from perdure.effects import ledger
from perdure.effects.executor import Pause
from perdure.tools.base import FIRST_READ, ToolError, ToolUnavailable
from tests.support.books import Send


class Reading(Send):
    def __init__(self, *read_troubles, **options):
        super().__init__(reads_first=True, **options)
        self.reads, self.read_troubles = 0, list(read_troubles)

    async def read_first(self, call):
        self.reads += 1
        if self.read_troubles:
            raise self.read_troubles.pop(0)
        return self.reads


async def test_a_retry_keeps_the_first_answer(books):
    intent = books.start().intent(tool := Reading(troubles=[ToolUnavailable("429")]))
    assert isinstance(await books.advance(intent), Pause)
    effect = await books.advance(intent)
    assert (effect.state, effect.prepared[FIRST_READ], tool.reads) == (State.DONE, 1, 1)


async def test_nothing_is_read_while_a_person_decides(books):
    intent = books.start(authority={"ask": ["send"]}).intent(tool := Reading())
    assert (await books.advance(intent)).for_person
    assert tool.reads == 0
    books.answer(books.effect(intent))
    assert ((await books.advance(intent)).state, tool.reads) == (State.DONE, 1)


@pytest.mark.parametrize("error", [ToolError("404"), ToolUnavailable("502"), TimeoutError()])
async def test_nothing_is_sent_while_the_read_fails(books, error):
    intent = books.start().intent(tool := Reading(*[error] * 9))
    while isinstance(effect := await books.advance(intent), Pause):
        pass
    assert (effect.state, tool.sent) == (State.FAILED, [])
    assert tool.reads == (1 if type(error) is ToolError else 4)


async def test_a_call_that_was_cut_off_in_its_read_is_not_in_doubt(books):
    intent, claim = books.start().ask_for(tool := Reading())
    assert isinstance(await books.advance(intent), Pause)
    books.backdate(claim, "deadline")
    assert ((await books.advance(intent)).state, len(tool.sent)) == (State.DONE, 1)
    late = books.write(ledger.record_first_read, claim, intent, "what a frozen worker read")
    assert (late.prepared[FIRST_READ], late.token == claim.token) == (1, False)
