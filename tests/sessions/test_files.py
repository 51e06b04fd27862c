"""Files and images in a conversation that has no messenger."""

import pytest

from perdure.client import Client
from perdure.core.ids import OWNER
from perdure.store import runs
from tests.support.conversations import converse
from tests.support.images import PNG
from tests.support.model_server import call, error
from tests.support.waiting import eventually

BLIND = {"models": {"openai/gpt-4.1": {"vision": False}}, "vision_model": "openai/gpt-4o"}


@pytest.fixture
def owner(talker):
    me = talker(chat={"busy": "queue"})
    me.client = Client.acting_as(me.client, OWNER)
    me.talk = me.client.conversations
    return me


async def approve(me, turn):
    async def pending():
        return (await me.client.runs.pending(turn.id))[0]

    [approval] = await eventually(pending, timeout=60)
    await me.client.approvals.answer(approval.id, approved=True)
    return str(approval)


async def test_send_file_shows_the_path_and_asks_only_for_credentials(user, model, talker):
    (user.work / "a.csv").write_text("a,b\n")
    (user.work / ".env").write_text("SHOP_KEY=in-the-project-3d9e\n")
    sends = [call("send_file", path=path) for path in ("a.csv", "gone.csv", "../a", ".env")]
    converse(model, {"Send.": sends})
    me = talker()
    turn = await me.send("Send.")
    assert ".env holds credentials" in await approve(me, turn)
    await me.ended(turn)
    shown, missing, outside, _ = user.told()
    assert shown.startswith(f"{user.work.resolve()}/a.csv\n")
    assert "No such file" in missing and "outside the workspace" in outside


async def test_the_owner_is_asked_once_for_a_file_outside(user, model, owner, tmp_path_factory):
    (far := tmp_path_factory.mktemp("far").resolve() / "lease.txt").write_text("One\nTwo\n")
    reads = [call("read_file", path=str(far), offset=line) for line in (1, 2)]
    converse(model, {"Read.": reads})
    turn = await owner.send("Read.")
    assert f"{far} is outside the workspace" in await approve(owner, turn)
    assert (await owner.talk.wait(await owner.ended(turn))).status == "succeeded"
    assert user.told() == ["One\nTwo\n", "Two\n"]
    assert "outside the workspace" in owner.client.store.read_now(runs.get, turn.id).untrusted


async def test_nobody_is_asked_for_secrets_a_link_or_a_guests_read(
    user, model, owner, talker, tmp_path_factory
):
    far = tmp_path_factory.mktemp("far").resolve()
    for name in ("lease.txt", ".env"):
        (far / name).write_text("Private.")
    (far / "link").symlink_to(far / "lease.txt")
    (far / "settings").hardlink_to(config := owner.client.settings.config_file)
    secrets = (config, far / ".env", far / "settings", "~/.config/app/token")
    reads = [call("read_file", path=str(path)) for path in (*secrets, far / "link")]
    converse(model, {"Try.": reads, "Guest.": [call("read_file", path=str(far / "lease.txt"))]})

    assert (await owner.talk.wait(await owner.send("Try."))).status == "succeeded"
    *refused, linked = user.told()
    assert len(refused) == 4 and all("No approval opens it" in each for each in refused)
    assert f"leads to {far}/lease.txt" in linked

    guest = talker()
    assert (await guest.talk.wait(await guest.send("Guest."))).status == "succeeded"
    assert "leads outside the workspace" in user.told()[0]


@pytest.mark.parametrize("works", [True, False])
async def test_a_helper_describes_an_image_to_a_model_that_cannot_see(user, model, talker, works):
    (user.work / "a.png").write_bytes(PNG)
    converse(model, {"Look.": [call("read_file", path="a.png")]})
    main, described = model.respond, "A red square." if works else error(400, "Not today.")
    model.respond = lambda request: described if request.images else main(request)
    me = talker(**BLIND)
    turn = await me.say("Look.")

    assert turn.status == "succeeded"
    assert ("A red square." if works else "cannot see images") in model.requests[-1].text
    if works:
        attempts = me.client.store.read_now(runs.attempts, turn.id)
        [paid] = (each for each in attempts if each.purpose.startswith("vision/"))
        assert paid.charged and paid.micro_usd > 0
        await me.say("Again.")
        assert "A red square." in model.requests[-1].text
    assert [each.body["model"] for each in model.requests if each.images] == ["gpt-4o"]


def test_a_contract_may_name_its_own_action_as_a_conversations_tool(user):
    actions = {name: {"do": {"run": ["true"]}} for name in ("send_file", "remind")}
    user.cli("validate", user.contract(actions=actions, tools=[*actions]))
