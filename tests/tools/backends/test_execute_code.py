import json

import pytest

from perdure.client.sessions.chat_contract import contract_for
from perdure.policy.authority import decide_authority
from perdure.tools.available_tools import load_available_tools
from perdure.tools.shell.command_tools import ExecuteCode

RM = {"tool": "terminal", "when": {"command": "rm *"}}


async def test_code_is_confined_and_undone_like_a_command(bench):
    (bench.home / "private").write_text("hidden")
    bench.put("helper.py", "WORD = 'é $HOME'")
    before = bench.state()
    code = "import helper\nopen('a', 'w').write('1')\nprint(helper.WORD)\n"
    code += f"open('{bench.home}/private')"

    done = await bench.do(ExecuteCode(), code=code)

    assert done.text.startswith("é $HOME\nTraceback") and "FileNotFoundError" in done.text
    assert done.result.is_error and await done.changes() == {"a": "1"}
    await done.undo()
    assert bench.state() == before


@pytest.mark.parametrize(
    ("authority", "off", "code", "level"),
    [
        ({}, [], "print(1)", "alone"),
        ({}, [], "import shutil; shutil.rmtree('x')", "ask"),
        ({}, [], "from os import system", "ask"),
        ({}, ["terminal"], "print(1)", "ask"),
        ({"sandbox": "none"}, [], "print(1)", "ask"),
        ({"ask": "terminal"}, [], "print(1)", "ask"),
        ({"after_verify": "terminal"}, [], "print(1)", "ask"),
        ({"refuse": "terminal"}, [], "print(1)", "refuse"),
        ({"refuse": "shell"}, [], "print(1)", "refuse"),
        ({"refuse": [RM]}, [], "print(1)", "ask"),
        ({"ask": "terminal", "alone": "execute_code"}, [], "print(1)", "alone"),
    ],
)
def test_in_a_chat_it_is_no_freer_than_the_terminal(bench, authority, off, code, level):
    config = {"chat": {"authority": authority}, "toolsets": {"shell": ["terminal"]}}
    (bench.home / "config.yaml").write_text(json.dumps(config))
    terms, tool = (
        contract_for(
            bench.tool_env.settings, "owner", load_available_tools(bench.tool_env.settings), off
        ),
        ExecuteCode(),
    )

    facets = tool.facets(bench.call(tool, code=code))
    assert decide_authority(terms.authority, tool, facets, confined=True).level == level


def test_an_input_cannot_become_code(user):
    step = {"execute_code": {"code": "print('{input.name}')"}}
    said = user.cli("validate", user.contract(inputs={"name": "string"}, steps=[step]), code=2)
    assert "placeholder in `code`" in said.out + said.err
