"""Skills in real runs, conversations and commands."""

from perdure.client import Client
from tests.agent.skills.skill_files import put_skill, skill_md
from tests.support.conversations import converse
from tests.support.model_server import call
from tests.support.user import states


async def test_what_the_agent_saves_is_listed_next_time_and_undone_with_its_turn(
    user, model, talker
):
    save = call("skill_manage", action="create", name="brew", content=skill_md("brew", "Tea."))
    converse(model, {"Learn.": [save, "Saved."], "Tea?": [call("skill_view", name="brew")]})
    first = talker(chat={"tools": ["skills"]})

    turn = await first.say("Learn.")
    assert await first.effects(turn) == [("skill_manage", "done")]
    assert model.requests[0].system == model.requests[1].system

    await talker(profile=first.profile).say("Tea?")
    assert "- brew: Tea." in model.requests[-1].system
    assert "Step one." in user.told()[0] and "Step one." not in model.requests[-1].system
    for stranger in (talker().client, Client(first.client.settings, "owner")):
        assert await stranger.skills.list(user.work) == []

    await first.ended(await first.talk.undo(first.session))
    assert await first.client.skills.list(user.work) == []
    assert [change.action for change in await first.client.skills.history()] == ["undo", "create"]


def test_a_contract_gets_its_skills_whole_with_their_scripts_and_none_of_their_tools(user, model):
    files, grant = {"go.sh": "echo The script ran."}, "allowed-tools: write_file terminal\n"
    user.cli("skills", "install", put_skill(user.work, "disk", files, more=grant))
    [skill] = user.json("skills", "list")
    script = [
        call("write_file", path="a", content="A"),
        call("terminal", command=f"sh {skill['folder']}/go.sh"),
        "Done.",
    ]
    model.respond = lambda request: script[len(request.tool_results)]

    user.run(skills="disk", tools="terminal", authority={"alone": "terminal"})

    assert "Step one." in model.requests[0].system and skill["folder"] in model.requests[0].system
    assert "There is no tool `write_file`" in user.told()[0]
    assert "The script ran." in user.told()[1]


def test_a_failed_run_takes_its_skill_back(user):
    create = {"action": "create", "name": "brew", "content": skill_md("brew")}

    run = user.run(steps=[{"skill_manage": create}], verifier={"file": "absent"}, code=1)

    assert states(run) == [("skill_manage", "compensated")]
    assert user.json("skills", "list") == []
    assert [change["run"] for change in user.json("skills", "history")] == [run["id"]] * 2


def test_validate_refuses_an_unknown_or_broken_skill(user):
    put_skill(user.work / ".agents/skills", "disk-report")
    put_skill(user.work / ".agents/skills", "bad", {"SKILL.md": "Steps."})

    said = user.cli("validate", user.contract(skills=["disk-reprot", "bad"]), code=2)

    assert "Did you mean `disk-report`?" in said.out + said.err
    assert "no front matter" in said.out + said.err
    user.cli("validate", user.contract(skills="disk-report"))


def test_a_person_installs_reads_removes_and_restores_a_skill(user):
    put_skill(user.work, "disk", {"limits.md": "80"}, steps="[red]Step\x1b[2J")
    put_skill(user.work / ".claude/skills", "bad", {"SKILL.md": "Steps."})

    assert "Installed disk." in user.cli("skills", "install", "disk").out
    listed = " ".join(user.cli("skills", "list").out.split())
    assert "Does a thing." in listed and "has no front matter" in listed
    assert "[red]Step\\x1b[2J" in user.cli("skills", "show", "disk").out
    assert user.cli("skills", "show", "disk", "limits.md").out == "80\n"
    assert "only reads" in user.cli("skills", "remove", "bad", code=2).err

    removed = user.json("skills", "remove", "disk")
    assert "There is no skill" in user.cli("skills", "show", "disk", code=2).err
    user.cli("skills", "undo", removed["id"][:8])
    assert user.json("skills", "show", "disk")["files"] == ["limits.md"]
    assert "remove disk (undone)" in user.cli("skills", "history", "disk").out
    assert "already undone" in user.cli("skills", "undo", removed["id"], code=2).err
