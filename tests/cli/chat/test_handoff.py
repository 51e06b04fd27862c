"""`/handoff` at the terminal. The messengers' side is in tests/gateway/chat."""

from tests.support.conversations import converse, make_profile


async def test_the_chat_goes_on_under_another_profile_and_its_budget(user, model, at_chat):
    converse(model)
    pirate, broke = make_profile(user), make_profile(user, budget={"per_day": 0.000001})
    (user.home.path / "profiles" / pirate / "SOUL.md").write_text("You are a pirate.")
    me = await at_chat()
    await me.enter("The walrus.", "Re: The walrus.")
    await me.idle()
    first = me.active.session

    await me.enter("/handoff", f"/handoff profile {pirate}")
    await me.enter(f"/handoff persona {pirate}", "goes on in the profile")
    await me.enter("And?", "Re: And?")
    await me.idle()
    request = model.requests[-1]
    assert "pirate" in request.system and "walrus" in request.text
    assert (await me.client.conversations.row(first)).turn_count == 1

    await me.enter(f"/handoff profile {broke}", "goes on in the profile")
    await me.enter("More?", "per_day")
    assert model.requests[-1] is request
    await me.leave()
    assert f"--profile {broke} chat --resume" in me.text
