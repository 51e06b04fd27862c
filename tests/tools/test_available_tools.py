from pathlib import Path

import pytest

from perdure.tools.available_tools import contract_tools
from perdure.tools.tool_names import BadTool, offered, toolsets
from tests.support.declared_tools import call_of, contract_with

TOOL = "import perdure\n@perdure.tool\ndef {name}():\n    return {value!r}\n"


def test_offered_expands_toolsets_and_leaves_out_the_loops_own():
    contract = contract_with(tools=["patch", "finish", "files"], steps=["terminal", "patch"])
    assert offered(contract) == ["patch", "read_file", "write_file", "search_files", "terminal"]


def test_a_contract_has_built_ins_actions_and_functions(tmp_path):
    (tmp_path / "my tools.py").write_text(TOOL.format(name="mine", value="é"), encoding="utf-16")
    contract = contract_with(python="my tools.py", actions={"act": {"do": {"run": ["x"]}}})
    commands = {"terminal", "process", "execute_code"}
    assert set(contract_tools(contract, tmp_path)) == {
        *toolsets()["files"],
        *toolsets()["web"],
        *toolsets()["browser"],
        *commands,
        *toolsets()["skills"],
        *("memory", "session_search", "todo", "clarify", "delegate_task", "send_message"),
        "act",
        "mine",
    }
    assert [path.name for path in tmp_path.iterdir()] == ["my tools.py"]


@pytest.mark.parametrize("name", ["terminal", "files", "finish"])
def test_an_action_cannot_take_a_name_that_is_in_use(tmp_path, name):
    with pytest.raises(BadTool, match="is already") as raised:
        contract_tools(contract_with(actions={name: {"do": {"run": ["x"]}}}), tmp_path)
    assert raised.value.location == ("actions", name)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no such file"),
        ("def (", "SyntaxError"),
        ("\n1 / 0", "ZeroDivisionError at line 2"),
        ("import sys; sys.exit(3)", "__main__"),
        ("import good", "neighbours"),
        ("import not_installed_anywhere", "Install it"),
        ("x = 1", "no tools"),
        ("#" * 2_000_000, "limit of 1 MB"),
        (TOOL.format(name="mine", value=2), "already a function in good.py"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_pointed_at(tmp_path, source, message):
    (tmp_path / "good.py").write_text(TOOL.format(name="mine", value=1))
    if source:
        (tmp_path / "bad.py").write_text(source)
    with pytest.raises(BadTool, match=message) as raised:
        contract_tools(contract_with(python=["good.py", "bad.py"]), tmp_path)
    assert raised.value.location == ("python", 1)


async def test_each_version_of_a_file_runs_once_and_prints_to_stderr(tmp_path, capfd):
    noise = "import os\nprint('printed')\nos.system('echo spawned')\n"
    for version in (1, 1, 2):
        (tmp_path / "json.py").write_text(noise + TOOL.format(name="mine", value=version))
        tool = contract_tools(contract_with(python="json.py"), tmp_path)["mine"]
        assert (await tool.run(call_of(tool, tmp_path))).receipt == version
    out, err = capfd.readouterr()
    assert (out, err.count("printed"), err.count("spawned")) == ("", 2, 2)


async def test_the_example_in_the_manual_works(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/guides/actions.md").read_text(encoding="utf-8")
    (tmp_path / "notes.py").write_text(manual.split("```python")[1].split("```")[0])
    tool = contract_tools(contract_with(python="notes.py"), tmp_path)["add_note"]
    call = call_of(tool, tmp_path, {"text": "Hello"})
    result = await tool.run(call)
    assert await tool.check(call) is not None
    await tool.undo(call, result.receipt, "undo-1")
    assert await tool.check(call) is None
