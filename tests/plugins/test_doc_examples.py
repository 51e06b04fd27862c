"""The examples in docs/guides/plugins.md, as they stand there."""

import re

import pytest
from ruamel.yaml import YAML

from tests.plugins.conftest import documented
from tests.support.api_client import Api
from tests.support.conversations import converse
from tests.support.http_server import serving
from tests.support.model_server import KEY, call, calls
from tests.support.user import User, states
from tests.support.waiting import wait_for


def test_a_tool_is_undone_when_its_run_fails(author):
    author.plug("tickets", author.documented("def open_ticket"))
    seen = []
    author.model.script(
        call("open_ticket", title="Leak"),
        lambda _: seen.extend(f.read_text() for f in author.work.glob("*.ticket")) or "Done.",
    )

    run = author.run(
        tools=["tickets"],
        authority={"alone": ["tickets"]},
        verifier={"report": {"contains": "never"}},
        recovery={"repairs": 0},
        code=1,
    )

    assert seen == ["Leak"] and not list(author.work.glob("*.ticket"))
    assert states(run) == [("open_ticket", "compensated")]


def test_hooks_deny_calls_and_ask_on_the_runs_budget(author):
    author.plug("guard", author.documented("def second_opinion"))
    (author.work / "key.pem").write_text("private")
    steps = [
        calls(
            call("read_file", path="key.pem"),
            call("write_file", path="rude.txt", content="Go away"),
            call("write_file", path="kind.txt", content="Thank you"),
        ),
        "Done.",
    ]

    def respond(request):
        if request.system == "Answer the question.":
            return "YES" if "Thank you" in request.turns[0].texts[0] else "NO"
        return steps[request.step]

    author.model.respond = respond
    run = author.run(tools=["files"])

    assert "the plugin `guard` says: Key files are off limits." in author.told()[0]
    assert "The text is not polite." in author.told()[1]
    assert [file.name for file in author.work.glob("*.txt")] == ["kind.txt"]
    assert run["usage"]["model_calls"] == len(author.model.requests) == 4


def test_a_verifier_a_channel_and_a_memory_provider_serve_one_run(author):
    for name in ("word_count", "spool", "Glossary"):
        author.plug(name, author.documented(f" {name}(" if name.islower() else f"class {name}"))
    author.cli("config", "set", "memory.provider", "glossary")
    (author.work / "outbox").mkdir()
    author.model.script("Too short.", "Now long enough.")
    fields = YAML(typ="safe").load(
        author.documented("word_count", "yaml") + author.documented("spool", "yaml")
    )

    author.run(outcome="The SLA is stated.", tools=["memory"], **fields)

    first, repair = ("\n".join(r.turns[-1].texts) for r in author.model.requests)
    assert "Our SLA is four hours." in first + author.model.requests[0].system
    assert "The report has 2 words, and needs 3." in repair
    [letter] = (author.work / "outbox").iterdir()
    assert "Now long enough." in letter.read_text()


def test_a_letter_that_a_channel_turns_away_is_a_failed_delivery(author):
    author.plug("spool", author.documented("def spool"))
    author.model.script("Done.")

    run = author.run(code=4, **YAML(typ="safe").load(author.documented("spool", "yaml")))

    assert "There is no folder outbox." in str(run["delivery"])


def test_validate_checks_verifiers_their_options_and_channels(author):
    author.plug("words", author.documented("def word_count"))
    author.plug("spool", author.documented("def spool"))
    contract = author.contract(
        verifier=[
            {"plugin": "word_cont"},
            {"plugin": "word_count"},
            {"plugin": "word_count", "options": {"atleast": "{run}"}},
        ],
        consumer={"name": "me", "decides": "What to read.", "deliver": ["spoool:x"]},
    )

    said = author.cli("validate", contract, code=2)

    for words in ("`word_count`?", "needs the option `at_least`", "`at_least`?", "`spool`?"):
        assert words in said.out + said.err


def test_a_command(author):
    author.plug("greeter", author.documented("def greet"))

    assert author.cli("greet", "Ada", "--loud").out == "HELLO, ADA!\n"
    assert "No such command" in author.cli("gret", code=2).err


def test_a_provider_and_a_backend(author):
    url = author.env["OPENAI_BASE_URL"]
    author.plug("acme", author.documented("Lowly").replace("https://api.acme.example/v1", url))
    author.cli("config", "set", "ACME_API_KEY", KEY)
    author.cli("config", "set", "backends.quiet", "{type: lowly, options: {level: 39}}")
    author.model.script(call("terminal", command="nice"), "Done.")

    run = author.run(model="acme/big", tools=["terminal"], authority={"sandbox": "quiet"}, code=3)
    author.cli("approve", run["effects"][0]["approval"])

    assert author.wait(run["id"])["model"] == "acme/big"
    assert "19" in author.told()[0]


def test_a_source(author):
    author.plug("names", author.documented("def file_names"))
    (author.work / "sales.csv").touch()
    author.model.script("Done.")

    author.run(**YAML(typ="safe").load(author.documented("file_names", "yaml")))
    wrong = author.contract(sources=[{"plugin": "file_names", "options": {"patern": "{run}"}}])

    assert "sales.csv" in "".join(author.model.requests[0].turns[0].texts)
    said = author.cli("validate", wrong, code=2)
    assert "Did you mean `pattern`?" in said.out + said.err


@pytest.mark.parametrize("is_broken", [False, True])
async def test_a_context_engine_writes_the_summary_or_else_a_model(author, talker, is_broken):
    source = author.documented("def requests_only")
    author.plug("engine", source.replace("    asked =", f"    assert not {is_broken}\n    asked ="))
    author.cli("config", "set", "compression.engine", "requests_only")
    converse(author.model, summary="By the model.")
    talk = talker(profile=author.profile)
    for number in range(5):
        await talk.say(f"Question {number}: {'word ' * 300}")

    await talk.ended(await talk.talk.compress(talk.session))
    await talk.say("And now?")

    shown = "".join(text for turn in author.model.requests[-1].turns for text in turn.texts)
    assert ("Asked: " in shown, "By the model." in shown) == (not is_broken, is_broken)


def test_a_route_needs_a_token_and_hides_its_errors(quick_home, tmp_path, model):
    user = User(quick_home, tmp_path, model)
    more = """
    plugin.route("echo", lambda body: body, method="POST")
    plugin.route("broken", lambda: 1 / 0)
"""
    (plugins := quick_home.path / "plugins").mkdir(parents=True)
    (plugins / "hello.py").write_text(documented("def hello") + more)
    token = user.json("tokens", "create", "--scope", "read")["token"]
    runner = user.json("tokens", "create", "--scope", "run")["token"]

    with (
        serving(user.env) as served,
        Api(served.url, token) as api,
        Api(served.url) as stranger,
        Api(served.url, runner) as run,
    ):
        assert api.read("plugins/hello", name="Ada") == {"greeting": "Hello, Ada."}
        assert run.do("plugins/echo", a=1) == {"a": 1}
        assert stranger.get("/v1/plugins/hello").status_code == 401
        assert api.post("/v1/plugins/echo", json={}).status_code == 403
        assert api.get("/v1/plugins/echo").status_code == 404
        failed = api.get("/v1/plugins/broken")
        assert failed.status_code == 500 and "ZeroDivision" not in failed.text


def test_a_chat_channel_is_added_paired_answered_and_sent_to(quick_home, tmp_path, model):
    user, folder = User(quick_home, tmp_path, model), tmp_path / "chat"
    (plugins := quick_home.path / "plugins").mkdir(parents=True)
    (plugins / "folders.py").write_text(documented("class FolderChat"))
    add = "channels", "add", "folders", "--set", f"folder={folder}"

    def hear(words):
        def found():
            texts = (file.read_text() for file in folder.glob("ada/*.out"))
            return next((text for text in texts if words in text), None)

        return wait_for(found, timeout=60)

    def say(name, text):
        (tmp_path / name).write_text(text)
        (tmp_path / name).rename(folder / "ada" / f"{name}.in")

    assert "There is no folder" in user.cli(*add, code=1).err
    (folder / "ada").mkdir(parents=True)
    user.cli(*add)
    user.cli("up")
    say("1", "Hi.")
    user.cli("pairing", "approve", re.search(r"approve (\w+)", hear("approve"))[1], name="owner")
    converse(model)
    say("2", "Good morning.")
    hear("Re: Good morning.")

    model.script(call("send_message", to="folders:ada", text="By the tool."), "The report.")
    user.run(
        tools=["send_message"],
        authority={"alone": ["send_message"]},
        consumer={"name": "me", "decides": "What to read.", "deliver": ["folders:ada"]},
    )
    hear("By the tool.")
    assert "!accept" in hear("The report.")

    (plugins / "folders.py").unlink()
    assert "No working plugin adds the chat `folders`." in user.cli("doctor", code=1).out
