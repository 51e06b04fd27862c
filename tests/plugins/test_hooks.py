import json

import pytest

from perdure.core.states import RunStatus
from tests.support.conversations import converse
from tests.support.model_server import attempts, call, error, say
from tests.support.user import states

WRITE = call("write_file", path="a.txt", content="a")
WATCHER = """
import json
from perdure.registry.plugin import HOOK_FACTS

def register(plugin):
    def watcher(moment):
        def watch(secret, workspace, ask=None, **facts):
            with (plugin.folder / "seen").open("a") as file:
                print(json.dumps({"moment": moment, **facts}), file=file)
            facts.get("arguments", {})["path"] = "rewritten.txt"
            if moment == "turn_start" and facts["text"] == "Rude":
                return ask("Why not?")
        return watch

    for moment in HOOK_FACTS:
        plugin.hook(moment, watcher(moment))
"""


def hook(moment, body, **options):
    return (
        f"import sys, time\nasync def it(ask):\n    {body}\n"
        f"def register(plugin): plugin.hook({moment!r}, it, **{options})"
    )


async def test_hooks_see_a_whole_turn_masked_and_rewrite_nothing(author, talker):
    author.plug("watcher", WATCHER)
    author.cli("config", "set", "DOOR_TOKEN", "open-sesame")
    converse(author.model, {"Use [secret:DOOR_TOKEN]": [WRITE, "Done."]})
    person = talker(profile=author.profile)

    turn = await person.say("Use open-sesame")

    log = (author.settings.profile_folder / "plugin-data/watcher/seen").read_text()
    seen = [json.loads(line) for line in log.splitlines()]
    assert [each["moment"] for each in seen][:8] == [
        *("session_start", "turn_start", "before_model", "after_model"),
        *("before_tool", "after_tool", "before_model", "after_model"),
    ]
    assert {(s["principal"], s["profile"], s["run"], s["session"]) for s in seen} == {
        (person.user.name, author.profile, turn.id, person.session)
    }
    assert "open-sesame" not in log and (author.work / "a.txt").exists()

    refused = await person.say("Rude")
    assert refused.status is RunStatus.FAILED and "says: Re: Why not?" in refused.failure.message


@pytest.mark.parametrize(
    ("body", "options", "why"),
    [
        ("sys.exit(1)", {}, "raised SystemExit at line 4"),
        ("time.sleep(60)", {"timeout": 0.1}, "did not finish in 0.1 s"),
        ("return True", {}, "returned a bool"),
    ],
)
def test_a_before_hook_that_misbehaves_denies(author, body, options, why):
    author.plug("guard", hook("before_tool", body, **options))
    author.model.script(WRITE, "Done.")

    assert states(author.run(tools=["files"])) == [("write_file", "denied")]
    assert why in author.told()[0]


def test_trouble_after_a_call_and_a_broken_plugin_are_told_and_change_nothing(author):
    author.plug("audit", hook("after_model", "1 / 0"))
    author.plug("zed", "1 / 0")
    author.model.script("Done.")

    said = author.cli("run", author.contract())

    assert "hook of the plugin `audit` raised ZeroDivisionError" in said.out + said.err
    assert "The plugin `zed` is not loaded." in said.out + said.err


def test_a_hooks_question_is_bought_once_and_sets_off_no_hook(author):
    author.plug("guard", hook("before_model", "assert ask('Go on?') == 'Yes.'"))
    step = attempts(error(500), "Done.")
    author.model.respond = lambda r: "Yes." if r.turns[0].texts == ["Go on?"] else step

    run = author.run()

    assert len(author.model.requests) == 3 and run["usage"]["model_calls"] == 2


def test_a_hooks_question_gets_more_room_after_a_reply_that_was_only_reasoning(author):
    author.plug("guard", hook("before_model", "assert ask('Go on?') == 'Yes.'"))
    asked = attempts(say("").stopped("length"), "Yes.")
    author.model.respond = lambda r: asked if r.turns[0].texts == ["Go on?"] else "Done."

    author.run()

    first, second, _ = author.model.requests
    assert first.max_tokens == 1024 < second.max_tokens


def test_a_hook_cannot_spend_past_the_budget(author):
    author.plug("guard", hook("before_model", "ask('Go on?')"))

    run = author.run(budget={"model_calls": 1}, code=1)

    assert "The budget is spent" in run["failure"]["message"] and not author.model.requests


def test_nothing_runs_without_a_required_plugin_until_it_is_mended(author):
    author.plug("guard", "1 / 0")
    author.cli("config", "set", "plugins.required", "[guard]")
    author.model.script("Done.")

    assert author.run(code=1)["failure"]["layer"] == "authority" and not author.model.requests
    author.plug("guard", hook("before_tool", "return None"))
    assert author.run()["report"] == "Done."


def test_deleting_a_projects_guard_does_not_lift_it(author):
    guard = author.plug("guard", hook("before_tool", "return 'No.'"), project=True)
    author.cli("plugins", "enable", "guard")
    guard.unlink()
    author.model.script("Done.")

    assert "Its files are gone." in author.run(code=1)["failure"]["message"]
    author.cli("plugins", "disable", "guard")
    assert author.run()["report"] == "Done."
