"""What a profile has of its own."""

import asyncio

from tests.support.conversations import converse


def key_of(request):
    return request.headers["authorization"].removeprefix("Bearer ")


def test_config_under_a_profile_changes_that_profile_alone(user, create):
    name = create(settings={"chat.busy": "queue", "chat.budget.usd": "0.5", "A_KEY": "hunter22"})

    for key, value in {
        "chat.busy": "queue",
        "chat.budget.usd": 0.5,
        "A_KEY": "[secret:A_KEY]",
    }.items():
        assert user.json("--profile", name, "config", "get", key)["value"] == value
        assert user.json("config", "get", key)["source"] == "default"


def test_each_chats_with_its_own_model_persona_tools_key_and_notes(user, model, create, talker):
    del user.env["PERDURE_MODEL"], user.env["OPENAI_API_KEY"]
    converse(model)
    own = {"red": ("gpt-4.1", "todo"), "blue": ("gpt-4.1-mini", "clarify")}
    for colour, (model_name, tool) in own.items():
        settings = {"OPENAI_API_KEY": f"sk-key-{colour}", "chat.tools": f"[memory, {tool}]"}
        name = create("--model", f"openai/{model_name}", settings=settings)
        (user.home.path / "profiles" / name / "SOUL.md").write_text(f"Persona {colour}.")
        user.cli("--profile", name, "memory", "add", f"Note {colour}.")
        asyncio.run(talker(profile=name).say("Hello."))

    for (colour, (model_name, tool)), request in zip(own.items(), model.requests, strict=True):
        offered = {each["function"]["name"] for each in request.body["tools"]}
        assert (request.body["model"], key_of(request)) == (model_name, f"sk-key-{colour}")
        assert offered == {"memory", tool, "read_output"}
        assert [c for c in own if f"Persona {c}." in request.system] == [colour]
        assert [c for c in own if f"Note {c}." in request.system] == [colour]


def test_a_schedule_is_its_profiles_and_uses_its_key_and_its_runs_show_everywhere(
    user, model, create
):
    del user.env["OPENAI_API_KEY"]
    name = create(settings={"OPENAI_API_KEY": "sk-of-the-profile"})
    model.script("Done.")
    user.apply(profile=name, trigger={"every": "5s"}, stop={"runs": 1})

    [run, *_] = user.runs("succeeded", at_least=1)

    assert (run["profile"], key_of(model.requests[0])) == (name, "sk-of-the-profile")
    assert user.json("schedules", "list") == []
    assert user.json("profiles", "show", name)["schedules"] == ["job"]
    assert run["id"] in user.cli("inbox", "--json").out
    user.cli("--profile", name, "schedules", "delete", "job")
    user.cli("profiles", "delete", name, "--yes")
    assert user.json("runs", "show", run["id"])["report"] == "Done."


def test_a_profiles_cap_stops_that_profile_alone(user, model, create):
    capped = create(settings={"budget.per_day": "{tokens: 10}"})
    model.script("Done.")

    failure = user.run(profile=capped, code=1)["failure"]

    assert failure["layer"] == "budget" and f"`budget.per_day` of {capped}" in failure["message"]
    assert model.requests == []
    assert user.run(profile=create())["status"] == "succeeded"


def test_a_profiles_skills_are_its_own(user, create):
    name = create()
    (skill := user.home.path / "profiles" / name / "skills/tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidy up.\n---\nSweep.")

    def seen_under(profile):
        return [s["name"] for s in user.json("--profile", profile, "skills", "list", name="owner")]

    assert (seen_under(name), seen_under(create("--from", name))) == (["tidy"], [])
