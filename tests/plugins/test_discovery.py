import subprocess
import sys
import threading

import pytest

from perdure import plugins
from perdure.config.settings import Settings
from perdure.plugins import loader
from perdure.tools.available_tools import load_available_tools

GOOD = """
@perdure.tool(read_only=True)
def ping() -> str:
    return "pong"

def register(plugin):
    plugin.tool(ping)
"""
HALF_DONE = """
def register(plugin):
    plugin.command("half", print)
    plugin.hook("before_tool", lambda: "No.")
    {}
"""


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("import no_such_library", "zed.py: ModuleNotFoundError at line 6"),
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("print('noise'); 1 / 0", "ZeroDivisionError"),
        ("plugin.tool(print)", "Put `@perdure.tool` above it."),
        ("plugin.tool(perdure.tool(lambda: 1))", "cannot be a tool's name"),
        ("plugin.command('run', print)", "Perdure has a command `run`"),
        ("plugin.command('demo', print)", "Perdure has a command `demo`"),
        ("def web(): ...\n    plugin.tool(perdure.tool(web))", "Perdure has a tool `web`"),
        ("plugin.channel('slack', lambda: None)", "Perdure has a channel `slack`"),
        ("plugin.channel('file', lambda: None)", "Perdure has a channel `file`"),
        ("plugin.provider('groq', {})", "Perdure has a provider `groq`"),
        ("plugin.provider('scripted', {})", "Perdure has a provider `scripted`"),
        ("plugin.backend('ssh', print)", "Perdure has a backend `ssh`"),
        ("plugin.backend('none', print)", "Perdure has a backend `none`"),
        ("plugin.part('wire', 'mine', print)", "AttributeError"),
        ("plugin.chat('mine')", "`chat` takes a `perdure.chat.ChatService`"),
        ("plugin.route('mine', lambda: 1, method='PUT')", "Use GET or POST"),
        ("plugin.command('half', print)", "twice"),
        ("def ping(): ...\n    plugin.tool(perdure.tool(ping))", "`good` has a tool `ping`"),
        ("def patch(): ...\n    plugin.tool(perdure.tool(patch))", "Perdure has a tool `patch`"),
        ("plugin.provider('acme', {'ur': 'x'})", "Did you mean `url`?"),
        ("plugin.hook('befor_tool', print)", "Did you mean `before_tool`?"),
        ("plugin.hook('after_tool', lambda resul: 1)", "Did you mean `result`?"),
        ("plugin.hook('turn_end', lambda: 1, timeout=0)", "`timeout` cannot be 0"),
    ],
)
def test_a_broken_plugin_adds_nothing_and_the_rest_work(author, line, problem):
    author.plug("good", GOOD)
    author.plug("zed", HALF_DONE.format(line))

    good, broken = author.plugins().values()

    assert (good["state"], good["adds"]) == ("enabled", [{"kind": "tool", "name": "ping"}])
    assert (broken["state"], broken["adds"]) == ("broken", [])
    assert problem in broken["problem"]


def test_a_broken_plugin_is_reported_until_it_is_disabled(author):
    author.plug("zed", "")

    assert "It has no `register` function." in author.cli("tools", "list").err
    assert "It has no `register` function." in author.cli("doctor", code=1).out
    author.cli("plugins", "disable", "zed")
    assert author.cli("tools", "list").err == ""
    author.cli("plugins", "enable", "zed", code=1)
    assert "Did you mean `zed`?" in author.cli("plugins", "enable", "zedd", code=2).err


def test_a_plugin_that_hangs_as_it_loads_is_broken(author, monkeypatch):
    monkeypatch.setattr(loader, "LOAD_SECONDS", 0.05)
    monkeypatch.setattr(sys, "released", released := threading.Event(), raising=False)
    author.plug("slow", "import sys; sys.released.wait()")

    assert "did not load in 0.05 s" in author.plugins()["slow"]["problem"]
    released.set()


def test_a_projects_plugin_runs_only_as_it_was_when_enabled(author):
    ran = author.work / "ran"
    author.plug("local/__init__", "from .parts.tools import register", project=True)
    source = f"open({str(ran)!r}, 'a').write('x')\n{GOOD}"
    part = author.plug("local/parts/tools", source, project=True)

    assert author.plugins()["local"]["state"] == "disabled" and not ran.exists()
    assert author.json("plugins", "enable", "local")["state"] == "enabled"
    assert "ping" in load_available_tools(author.settings, author.work).tools
    assert "ping" not in load_available_tools(author.settings, author.work.parent).tools

    part.write_text(part.read_text().replace("pong", "pang"))
    assert "has changed since you enabled it" in author.plugins()["local"]["problem"]
    assert ran.read_text() == "x"
    author.cli("plugins", "enable", "local")
    assert ran.read_text() == "xx"
    assert author.json("plugins", "disable", "local")["state"] == "disabled"


def test_an_upgrade_and_a_removal_take_effect_in_the_same_process(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])

    def install(version):
        (info := tmp_path / f"kit-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: kit\nVersion: {version}\n")
        (info / "entry_points.txt").write_text("[perdure.plugins]\nkit = upgraded_kit:setup\n")
        source = f"def setup(plugin): plugin.verifier('v{version}', lambda: True)"
        (tmp_path / "upgraded_kit.py").write_text(source)
        return info / "entry_points.txt"

    for version in (1, 20):
        entry_points = install(version)
        assert list(plugins.provided(Settings(), "verifier")) == [f"v{version}"]
        entry_points.unlink()
        assert plugins.provided(Settings(), "verifier") == {}


def test_help_and_built_in_commands_do_not_look_for_plugins():
    script = (
        "import sys; from perdure.cli.main import app\n"
        "for args in ['--help'], ['config', 'get', 'chat.busy']: app(args, standalone_mode=False)\n"
        "assert 'perdure.plugins' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
