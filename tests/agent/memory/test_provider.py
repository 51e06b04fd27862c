"""An external provider is bounded and kept apart, and a broken one ends no turn."""

import asyncio
import shutil

import pytest

from perdure.agent.memory import recall
from perdure.store import events
from tests.support import memory_provider
from tests.support.conversations import converse
from tests.support.model_server import KEY, call

MODULE = "tests.support.memory_provider"


def told(store, run_id):
    found = store.read_now(events.after, run_id, 0)
    return [event.data["text"] for event in found if event.kind == events.EventKind.NOTE]


async def test_a_provider_hears_recalls_and_lends_tools_for_one_principal_and_profile(
    user, model, talker
):
    converse(model, {"Count.": [call("diary_length")]})
    config = {"chat": {"tools": ["memory"]}, "memory": {"provider": "diary"}}
    me, other = talker(**config), talker(**config)
    for each in (me, other):
        (plugins := each.client.settings.profile_folder / "plugins").mkdir()
        shutil.copy(memory_provider.__file__, plugins / "diary.py")
    await me.say(f"The walrus has {KEY}")
    await me.say("Count.")
    assert user.told() == ["1"]

    await talker(profile=me.profile).say("Which walrus ?")
    assert '"recalled from memory">\nThe walrus has [secret:' in model.requests[-1].text

    await other.say("Which walrus ?")
    user.name += "-other"
    await talker(profile=me.profile).say("Which walrus ?")
    assert not any("recalled" in request.text for request in model.requests[-2:])


async def test_a_provider_that_is_not_installed_is_named_once_and_the_turn_goes_on(model, talker):
    converse(model)
    me = talker(chat={"tools": ["memory"]}, memory={"provider": "no_such_provider:make"})

    turn = await me.say("Hello.")

    [warning] = told(me.client.store, turn.id)
    assert turn.reply == "Re: Hello."
    assert "`no_such_provider:make` cannot be loaded" in warning and "Install it" in warning


@pytest.mark.parametrize(
    ("factory", "said"),
    [
        ("leaking", "failed in sync: ConnectionError: [secret:DIARY_KEY] was refused"),
        ("exiting", "failed in prefetch: SystemExit"),
        ("odd", "must be `@perdure.tool` functions"),
        ("empty", "has no prefetch, sync or tools"),
        ("missing", "cannot be loaded: AttributeError"),
        ("blocked", "took over 1 s"),
        ("stalled", "took over 1 s"),
    ],
)
async def test_trouble_is_told_and_logged_and_never_raised(
    tool_env, configure, caplog, factory, said
):
    configure("DIARY_KEY", "hunter2-diary")
    configure("memory.provider", f"{MODULE}:{factory}")
    configure("memory.timeout", 1 if "took" in said else 60)

    results = await asyncio.gather(
        recall.prefetch(tool_env, "Hi."),
        recall.sync(tool_env, "Hi.", "Ho."),
        recall.provider_tools(tool_env),
    )

    assert results == ["", None, []]
    assert said in "\n".join(told(tool_env.store, tool_env.run_id))
    assert said in caplog.text and "hunter2" not in caplog.text


async def test_what_is_recalled_is_masked_cut_and_marked(tool_env, configure):
    configure("DIARY_KEY", "hunter2-diary")
    configure("memory.provider", f"{MODULE}:wordy")

    recalled = await recall.prefetch(tool_env, "Hi.")

    assert "[secret:DIARY_KEY]" in recalled and recalled.count("</data>") == 1
    assert len(recalled) < recall.LONGEST_RECALL + 100
    assert await recall.provider_tools(tool_env) == [] == told(tool_env.store, tool_env.run_id)
