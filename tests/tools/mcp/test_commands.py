import json

import pytest

from perdure.client.mcp.secrets import SecretExtractor
from perdure.config.settings import Settings
from tests.tools.mcp.server_process import TOKEN


def add(me, served, *before, token=TOKEN, **options):
    header = f"Authorization: Bearer {token}"
    return me.cli(*before, "mcp", "add", "s", "--url", served.url, "--header", header, **options)


def test_add_list_and_remove(me, served):
    settings = Settings()
    assert "401" in add(me, served, token="a-wrong-token", code=1).err
    assert not settings.config().mcp and not settings.dotenv()

    assert "6 tools" in add(me, served).out

    assert TOKEN not in settings.config_file.read_text()
    assert settings.dotenv() == {"MCP_S_AUTHORIZATION": TOKEN}
    assert "s__post" in me.json("mcp", "list")[0]["tools"]
    assert "already" in add(me, served, code=2).err
    assert me.json("mcp", "remove", "s")["unused_secrets"] == ["MCP_S_AUTHORIZATION"]
    assert me.json("mcp", "list") == []


def test_a_profiles_server_replaces_the_homes_whole(me, served):
    (Settings().folder("profiles") / "work").mkdir()
    me.cli("config", "set", "mcp.s", '{"command": "elsewhere", "env": {"A": "b"}}')
    assert "default profile" in me.cli("--profile", "work", "mcp", "remove", "s", code=2).err

    add(me, served, "--profile", "work")

    assert me.json("--profile", "work", "mcp", "list")[0]["tools"]
    assert "not found" in me.json("mcp", "list")[0]["error"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["a__b", "--", "x"], "cannot be an MCP server's name"),
        (["memory", "--", "x"], "memory-mcp"),
        (["a"], "either a command or a URL"),
        (["a", "--url", "nowhere"], "not a URL"),
        (["a", "--env", "X", "--", "x"], "NAME=VALUE"),
        (["a", "--header", "X: y", "--", "x"], "`headers` is for"),
    ],
)
def test_wrong_usage_is_explained(me, words, said):
    assert said in me.cli("mcp", "add", *words, code=2).err


@pytest.mark.parametrize(("top", "encoding"), [("mcpServers", "utf-8-sig"), ("servers", "utf-16")])
def test_import_reads_files_as_editors_save_them(me, served, top, encoding):
    servers = {
        "My Tracker": {"type": "http", **served.config},
        "memory": {
            "command": "no-such-program",
            "args": ["--api-key", "k-123456", "${workspaceFolder}/a//b"],
            "env": {"PORT": 80, "GITHUB_TOKEN": "t-123456", "ASKED": "${input:the-key}"},
        },
        "old": {"type": "sse", "url": served.url},
        "off": {"command": "x", "disabled": True},
        "odd": 3,
    }
    (file := me.work / ".vscode" / "mcp.json").parent.mkdir()
    text = f'{{\r\n// Mine\r\n"{top}": {json.dumps(servers)}, /* all */\r\n}}'
    file.write_text(text, encoding=encoding)

    imported = me.json("mcp", "import", file)

    tracker, memory = imported["servers"]
    assert "My-Tracker__post" in tracker["tools"] and "config set THE_KEY" in memory["error"]
    assert list(imported["skipped"]) == ["old", "off", "odd"]
    settings = Settings()
    assert set(settings.dotenv().values()) == {TOKEN, "k-123456", "t-123456"}
    assert "123456" not in settings.config_file.read_text()
    kept = settings.config().mcp["memory-mcp"]
    assert kept.command[-1] == f"{me.work}/a//b" and kept.env["PORT"] == "80"
    assert me.json("mcp", "import", file)["servers"] == []


@pytest.mark.parametrize(("text", "said"), [("{\n  a}", "x.json:2:3"), ("[]", "no MCP servers")])
def test_a_file_with_no_servers_is_refused(me, text, said):
    (me.work / "x.json").write_text(text)

    assert said in me.cli("mcp", "import", "x.json", code=2).err


@pytest.mark.parametrize(
    ("word", "is_secret"),
    [
        ("--token=abcdef", True),
        ("API_KEY=abcdef", True),
        ("Authorization: Bearer abcdef", True),
        ("postgresql://me:abcdef@localhost/db", True),
        ("https://example.com/mcp?api_key=abcdef", True),
        ('{"apiKey": "abcdef"}', True),
        ("@modelcontextprotocol/server-filesystem", False),
        ("CREDENTIALS=/home/me/key.json", False),
        ("https://example.com/mcp", False),
        ("MODE=production", False),
    ],
)
def test_a_secret_is_told_from_a_plain_argument(word, is_secret):
    sifter = SecretExtractor("s", {})

    [_, kept] = sifter.sifted({"command": ["x", word]})["command"]

    assert bool(sifter.secrets) == is_secret and "abcdef" not in kept


@pytest.mark.parametrize(
    ("terms", "position", "said"),
    [
        ("undo: {tool: s__delte}", "4:18", "Did you mean `s__delete`?"),
        ("undo: {tool: s__delete, arguments: {idd: 1}}", "4:", "no argument `idd`"),
        ('once_per: "{param.titel}"', "4:15", "Did you mean `title`?"),
        ('once_per: "{result.id}"', "4:15", "has a value only in"),
        ("once_for: 1d", "4:5", "there is none"),
        ("check: {tool: s__find}", "4:", "cannot tell yes from no"),
    ],
)
def test_a_mistake_in_a_contracts_terms_has_a_line_and_a_column(me, served, terms, position, said):
    add(me, served)
    (me.work / "job.yaml").write_text(
        f"tools: s\nmcp:\n  s__post:\n    {terms}\noutcome: Done.\nbudget: {{model_calls: 1}}\n"
        "verifier: {file: a}\nconsumer: {name: me, decides: What next.}\n"
    )

    told = me.cli("validate", "job.yaml", code=2)

    assert f"job.yaml:{position}" in told.out + told.err and said in told.out + told.err
