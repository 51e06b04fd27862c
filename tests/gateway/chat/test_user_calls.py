"""`/diff`, `/shell`, `/SKILL-NAME` and `@file` in a chat service."""

from pathlib import Path

from perdure.gateway.chat import commands
from tests.support.conversations import converse
from tests.support.model_server import say


def fill(client):
    folder = Path(client.paired.workspace)
    (skill := folder / ".agents/skills/tidy-up").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tidy-up\ndescription: Tidies.\n---\nSweep first.")
    (folder / "a.txt").write_text("one\n")
    return folder


async def test_someone_with_the_tools_has_all_of_them(bot, rig, model):
    converse(model, {"Why?": [say("So.").thinking("Because.")]})
    folder = fill(await bot.pair("ann", tools=["terminal", "skills"]))

    waiting = "echo two > a.txt; echo started; until [ -e go ]; do sleep 0.1; done; echo $((6 * 7))"
    await bot.ask("ann", f"!shell {waiting}", "started")
    (folder / "go").touch()
    await bot.idle()
    assert "started\n42" in bot.texts()[-1] and model.requests == []
    await bot.ask("ann", "!diff", "-one\n+two")

    await bot.ask("ann", "/clear", "new session")
    await bot.ask("ann", "!tidy-up @a.txt", "Re: /tidy-up")
    skill, file = model.requests[-1].tool_results
    assert "Sweep first." in skill and file == "two\n"
    await bot.ask("ann", "Why?", "So.")
    await bot.ask("ann", "/reasoning", "Because.")


async def test_a_guest_gains_no_tool_file_or_model(bot, rig, model):
    model.offered = ["gpt-4.1", "gpt-4o"]
    (outside := bot.user.work / "outside.txt").write_text("private")
    (fill(await bot.pair("ann")) / "link").symlink_to(outside)
    await bot.ask("ann", f"Read @{outside} @link", "Re: Read")
    await bot.ask("ann", "!tidy-up")
    await bot.ask("ann", "/tidy-up", "no command")
    await bot.ask("ann", "/shell cat a.txt", "no command runs")
    assert "gpt-4o" not in (await bot.ask("ann", "/model", "The model is")).text
    [refusal] = model.requests[-1].tool_results
    assert "outside the workspace" in refusal

    bot.configure(chat={"tools": ["write_file"]})
    await bot.ask("ann", "/diff", "not open")


def test_a_services_prefix_is_not_put_into_a_diff():
    text = "See /diff\n\n```diff\n+GET /status\n```\n\nor `/new`"
    assert commands.with_prefix(text, "!") == "See !diff\n\n```diff\n+GET /status\n```\n\nor `!new`"
