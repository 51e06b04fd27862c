"""`profiles list/create/show/delete`."""

import asyncio

import pytest

from tests.support.model_server import Gate, say


def folder_of(user, name):
    return user.home.path / "profiles" / name


def test_a_copy_has_the_settings_and_persona_and_no_credentials(user, create):
    del user.env["PERDURE_MODEL"]
    first = create(settings={"chat.tools": "[memory]", "budget.per_day": "2", "A_KEY": "hunter22"})
    (folder_of(user, first) / "SOUL.md").write_text("Be terse.")
    user.cli("--profile", first, "memory", "add", "A note.")

    copy = user.json("profiles", "show", create("--from", first, "--model", "ollama/qwen3"))

    assert (copy["model"], copy["tools"]) == ("ollama/qwen3", ["memory"])
    assert (copy["variables"], copy["notes"], copy["budget"]["per_day"]["usd"]) == ([], 0, 2)
    assert (folder_of(user, copy["name"]) / "SOUL.md").read_text() == "Be terse."
    shown = user.cli("--profile", first, "profiles", "show").out
    assert "A_KEY" in shown and "$2 a day" in shown and "hunter22" not in shown


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["create", "../up"], "cannot be a profile's name"),
        (["create", "default"], "already"),
        (["create", "new", "--model", "qwen3"], "provider/model"),
        (["create", "new", "--from", "nobody"], "no profile `nobody`"),
        (["show", "nobody"], "no profile `nobody`"),
        (["delete", "default", "--yes"], "cannot be deleted"),
        (["delete", "..", "--yes"], "cannot be a profile's name"),
    ],
)
def test_bad_input_changes_nothing(user, arguments, said):
    before = user.home.settings.profiles()

    assert said in user.cli("profiles", *arguments, code=2).err
    assert user.home.settings.profiles() == before


def test_a_broken_profile_hides_no_other_and_can_be_deleted(user, create):
    good, broken = create(), create()
    (folder_of(user, broken) / "config.yaml").write_text("modle: x")

    problems = {each["name"]: each["problem"] for each in user.json("profiles", "list")}

    assert problems[good] is None and "modle" in problems[broken]
    user.cli("profiles", "delete", broken, "--yes")
    assert not folder_of(user, broken).exists()


def test_a_new_profile_of_a_deleted_ones_name_inherits_nothing(user, create):
    name, other = create(settings={"A_KEY": "hunter22"}), create()
    for profile in (name, other):
        user.cli("--profile", profile, "memory", "add", "Mine.")
        user.cli("grants", "revoke", "terminal", "--contract", f"chat.{profile}")
    user.cli("--profile", name, "memory", "add", "Sam's.", name="sam")
    assert "--yes" in user.cli("profiles", "delete", name, code=2).err

    user.cli("profiles", "delete", name, "--yes")
    again = user.json("profiles", "create", name)

    assert (again["notes"], again["variables"]) == (0, [])
    assert user.json("--profile", name, "memory", "list", name="sam") == []
    assert [grant["contract"] for grant in user.json("grants", "list")] == [f"chat.{other}"]
    assert user.json("profiles", "show", other)["notes"] == 1


def test_a_profile_in_use_by_anyone_stays_and_the_way_out_is_named(user, model, create, talker):
    name = create()
    session = asyncio.run(talker(profile=name).talk.create(user.work))
    user.apply(profile=name, trigger={"cron": "0 9 1 1 *"})
    model.script(say("Done.").held(gate := Gate()))
    run = user.start(name="other", profile=name)

    refusal = user.cli("profiles", "delete", name, "--yes", name="owner", code=2).err

    for ending in ("sessions delete ID", "schedules delete NAME", "runs cancel RUN"):
        assert f"`perdure --as {user.name} --profile {name} {ending}`" in refusal
    gate.release()
    user.wait(run)
    user.cli("--profile", name, "schedules", "delete", "job")
    user.cli("--profile", name, "sessions", "delete", session, "--yes")
    user.cli("profiles", "delete", name, "--yes")
