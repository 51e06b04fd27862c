"""A session outlives its worker and its workflow."""

import asyncio
import os
import signal
from itertools import pairwise

import pytest
from temporalio.worker import Replayer

from perdure.activities.payload_converter import DATA_CONVERTER
from perdure.service.temporal.dispatch import Dispatch
from perdure.sessions.inbox import BusyMode
from perdure.store import transcript
from perdure.workflows import names, worker_options
from tests.support.conversations import Talker, converse, is_summary, latest_message, reached
from tests.support.model_server import Gate, attempts, call, say
from tests.support.user import User
from tests.support.waiting import eventually


async def workflow_of(me, **options):
    temporal = (await me.client.dispatch()).temporal
    return temporal.get_workflow_handle(names.session(me.session), **options)


async def test_two_clients_messages_are_each_answered_once_across_a_worker_kill(quick_home, model):
    user, hung = User(quick_home, quick_home.work, model), Gate()
    script = [
        call("terminal", command="echo ran >> log"),
        attempts(say("Lost.").held(hung), "Ran."),
    ]
    converse(model, {"Run.": script})
    one = Talker(user)
    turns = [await one.send("Run.")]
    other = Talker(user, session=one.session)
    await reached(hung)
    turns += [await other.send("Second."), await one.send("Third.")]

    os.kill(quick_home.worker_pid(), signal.SIGKILL)
    turns.append(await other.send("Fourth."))

    replies = [(await one.ended(turn)).reply for turn in turns]
    assert replies == ["Ran.", "Re: Second.", "Re: Third.", "Re: Fourth."]
    asked = [latest_message(request)[0] for request in model.requests]
    assert asked == ["Run.", "Run.", "Run.", "Second.", "Third.", "Fourth."]
    assert (user.work / "log").read_text() == "ran\n"


async def test_a_command_in_doubt_blocks_commands_in_its_own_session_alone(quick_home, model):
    user = User(quick_home, quick_home.work, model)
    sleeping, listing = (call("terminal", command=c) for c in ("touch begun; sleep 600", "ls"))
    converse(model, {"Sleep.": [sleeping], "List.": [listing]})
    me, other = Talker(user), Talker(user)
    turn = await me.send("Sleep.")
    await eventually((user.work / "begun").exists)
    os.kill(quick_home.worker_pid(), signal.SIGKILL)
    assert (await me.talk.wait(turn)).status == "waiting"

    assert await me.effects(await me.say("List.", busy=BusyMode.INTERRUPT)) == [
        ("terminal", "denied")
    ]
    assert "It may have happened" in user.told()[0]
    assert await other.effects(await other.say("List.")) == [("terminal", "done")]


async def test_a_message_whose_sender_died_before_the_signal_is_answered(
    model, talker, monkeypatch
):
    converse(model)
    me = talker()
    monkeypatch.setattr(Dispatch, "wake", lambda *_: asyncio.sleep(0))

    assert (await me.say("No workflow yet.")).reply == "Re: No workflow yet."
    assert (await me.say("It sleeps.")).reply == "Re: It sleeps."


@pytest.mark.parametrize(("how", "status"), [("terminate", "failed"), ("cancel", "cancelled")])
async def test_ending_the_workflow_ends_its_turn_and_the_next_is_answered(
    model, talker, how, status
):
    converse(model, {"Think.": [say("Never said.").held(gate := Gate())]})
    me = talker()
    first, second = await me.send("Think."), await me.send("Next.")
    await reached(gate)

    await getattr(await workflow_of(me), how)()

    assert (await me.ended(first)).status == status
    assert (await me.ended(second)).reply == "Re: Next."


async def test_a_long_session_rolls_over_keeps_its_prefix_and_replays(user, model, talker):
    converse(model)
    window = {user.env["PERDURE_MODEL"]: {"context_window": 4000}}
    me = talker(chat={"tools": "read_file"}, models=window)
    texts = [f"Message {number}" + " and so on" * 60 for number in range(45)]
    turns = [await me.send(text) for text in texts]
    assert [(await me.ended(turn)).status for turn in turns] == ["succeeded"] * len(texts)

    own = transcript.id_for(me.session)
    cuts = await me.client.store.read(transcript.compressions, own)
    asked = [request.items for request in model.requests if not is_summary(request)]
    breaks = sum(later[: len(earlier)] != earlier for earlier, later in pairwise(asked))
    assert breaks == len(cuts) > 2
    stored = await me.client.store.read(transcript.since, own, 0)
    assert [said.message.text for said in stored[1::3]] == texts  # after each note of the time

    latest = await (await workflow_of(me)).fetch_history()
    earlier = latest.events[
        0
    ].workflow_execution_started_event_attributes.continued_execution_run_id
    assert earlier
    for history in (latest, await (await workflow_of(me, run_id=earlier)).fetch_history()):
        await Replayer(**worker_options.options(), data_converter=DATA_CONVERTER).replay_workflow(
            history
        )
