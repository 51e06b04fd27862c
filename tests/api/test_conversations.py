import os
from contextlib import chdir
from unittest import mock

import pytest

import perdure
from tests.support.conversations import converse
from tests.support.model_server import call, say


@pytest.fixture(autouse=True)
def _as_the_user(user):
    with mock.patch.dict(os.environ, user.env, clear=True), chdir(user.work):
        yield


async def test_a_turn_that_waits_is_answered_before_the_session_goes_on(user):
    converse(user.model, {"Note": [call("clarify", question="Which?"), say("Noted.")]})
    (user.work / "private.txt").write_text("Not to be read.")
    async with perdure.AsyncPerdure(principal=user.name) as runtime:
        turn = await runtime.ask("Note")
        assert (turn.status, turn.reply) == ("waiting", "")
        with pytest.raises(perdure.UsageError, match="waits for a person"):
            await runtime.ask("Well?", session=turn.session)
        await runtime.answer(turn.approvals[0], "Milk.")
        assert (await runtime.wait(turn)).reply == "Noted."

        [session] = await runtime.sessions()
        with pytest.raises(perdure.UsageError, match="works in"):
            await runtime.ask("Elsewhere", session=session, workspace=user.work.parent)
        assert (await runtime.ask("See @private.txt", session=session)).ok
        assert user.told() == ["The answer: Milk."]
        assert [each.message for each in await runtime.history(session)] == [
            "Note",
            "See @private.txt",
        ]

    async with perdure.AsyncPerdure(principal=f"{user.name}-2") as stranger:
        with pytest.raises(perdure.NotFound):
            await stranger.ask("Hello", session=session)


def test_a_message_that_is_refused_leaves_no_session(user):
    with perdure.Perdure(principal=user.name) as runtime:
        for options in ({"text": " "}, {"images": ["none.png"]}, {"model": "nobody/x"}):
            with pytest.raises(perdure.UsageError):
                runtime.ask(**{"text": "Hi"} | options)
        assert runtime.sessions() == []
