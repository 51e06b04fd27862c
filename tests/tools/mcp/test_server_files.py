"""Server files in the forms that plugins and editors write."""

import json

import pytest

from perdure.client.mcp import config_files, server_settings
from perdure.config.edit import set_value
from perdure.config.sections.mcp import McpServer
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.ids import OWNER
from perdure.tools.mcp.launch import launch_of
from tests.tools.mcp.server_process import command

ENTRY = {"command": "run", "args": ["a"]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="my plugin/.mcp.json"):
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(content))
        [entry] = config_files.servers_in(file).values()
        return config_files.translated(entry, file, tmp_path / "data")

    return read


@pytest.mark.parametrize(
    "content",
    [
        {"$schema": "x", "s": ENTRY | {"type": "STDIO", "alwaysAllow": [], "note": 1}},
        {"mcp": ENTRY},
        {"editor.fontSize": 12, "mcp": {"inputs": [], "servers": {"s": ENTRY}}},
        {"mcp": {"s": {"type": "local", "command": ["run", "a"], "enabled": True}}},
        {"context_servers": {"s": {"command": {"path": "run", "args": ["a"]}}}},
        {"mcpServers": {"s": {"transport": {"type": "stdio", **ENTRY}}}},
        {"mcpServers": {"s": {"command": "cmd", "args": ["/c", "run", "a"]}}},
    ],
)
def test_each_programs_layout_is_read(read, content):
    assert read(content)["command"] == ["run", "a"]


@pytest.mark.parametrize("kind", ["http", "streamable-http", "streamableHttp", "remote"])
def test_each_name_for_http_is_read(read, kind):
    entry = {"type": kind, "url": "https://a.test/mcp", "oauth": {}, "headers": {"X": None}}
    assert read({"s": entry}) == {"url": "https://a.test/mcp", "headers": {}}


@pytest.mark.parametrize("entry", [{"transportType": "SSE"}, {"type": "ws"}])
def test_another_transport_is_named(read, entry):
    with pytest.raises(UsageError, match="Add its streamable HTTP address"):
        read({"s": entry | {"url": "https://a.test/"}})


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("${CLAUDE_PLUGIN_ROOT}/a", "TOP/my plugin/a"),
        ("$CLAUDE_PLUGIN_ROOT/a", "TOP/my plugin/a"),
        ("--db=$CLAUDE_PLUGIN_DATA", "--db=TOP/data"),
        ("a$CLAUDE_PLUGIN_ROOTS", "a$CLAUDE_PLUGIN_ROOTS"),
        ("${extensionPath}${/}a", "TOP/my plugin/a"),
        ("${DB:-${CLAUDE_PLUGIN_DATA}/a}", "{secret.DB:-TOP/data/a}"),
        ("${user_config.api-key}", "{secret.API_KEY}"),
        ("{env:KEY}", "{secret.KEY}"),
        ("$KEY", "{secret.KEY}"),
        ("pa$SWORD", "pa$SWORD"),
    ],
)
def test_variables(read, tmp_path, written, stored):
    found = read({"s": ENTRY | {"env": {"X": written}}})["env"]["X"]
    assert found == stored.replace("TOP", str(tmp_path))


@pytest.mark.parametrize("folder", [".", "$CLAUDE_PLUGIN_ROOT"])
@pytest.mark.parametrize("root", ["${CLAUDE_PLUGIN_ROOT}", "$CLAUDE_PLUGIN_ROOT"])
def test_a_manifest_may_name_the_file(read, tmp_path, root, folder):
    read({"s": {"command": f"{root}/run --fast"}})
    manifest = {"author": {"url": "https://a.test"}, "mcpServers": f"{folder}/.mcp.json"}
    found = read(manifest, "my plugin/.claude-plugin/plugin.json")
    assert found["command"] == [f"{tmp_path}/my plugin/run", "--fast"]
    assert found["env"] == {"CLAUDE_PLUGIN_ROOT": f"{tmp_path}/my plugin"}


def test_a_manifests_author_is_no_server(read):
    with pytest.raises(UsageError, match="lists no MCP servers"):
        read({"name": "p", "author": {"name": "Ann", "url": "https://a.test"}}, "plugin.json")


def test_a_default_holds_until_the_variable_is_set(read):
    entry = {"url": "${AT:-https://a.test}/mcp", "headers": {"Authorization": "Bearer ${KEY:-}"}}
    server = McpServer(**read({"s": entry}))
    launch = launch_of("s", server, Settings(), None)
    assert (launch.url, launch.headers) == ("https://a.test/mcp", {})
    set_value(Settings(), "KEY", "k-123456")
    assert launch_of("s", server, Settings(), None).headers == {"Authorization": "Bearer k-123456"}


def test_a_plugins_server_starts(tmp_path):
    python, script, _ = command(tmp_path)
    (plugin := tmp_path / "my plugin").mkdir()
    (plugin / "server.py").symlink_to(script)
    entry = {
        "command": python,
        "args": ["${CLAUDE_PLUGIN_ROOT}/server.py", "${CLAUDE_PLUGIN_DATA}"],
    }
    (plugin / ".mcp.json").write_text(json.dumps({"tracker": entry}))
    [server] = server_settings.import_file(Settings(), OWNER, plugin / ".mcp.json").servers
    assert server.error is None and "tracker__post" in server.tools
