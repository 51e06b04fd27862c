"""The manual's examples, against the real loader and the real command line.

Those in Python run in tests/api and tests/plugins.
"""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from perdure.config.schema import Config
from perdure.contracts import ready_actions
from perdure.contracts.model import Contract
from perdure.core.document import parse_document
from perdure.providers.script_file import read_script
from scripts.reference import commands
from tests.support.user import REQUIRED

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
COMMANDS = dict(commands())
SLACKS_MANIFEST = "slack-1"
A_PLUGINS_COMMAND = "perdure greet NAME [--loud]"


def blocks(language):
    for page in PAGES:
        found = re.findall(
            rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE
        )
        yield from (pytest.param(text, id=f"{page.stem}-{n}") for n, text in enumerate(found, 1))


@pytest.mark.parametrize("text", [b for b in blocks("yaml") if b.id != SLACKS_MANIFEST])
def test_a_yaml_example_is_part_of_a_contract_or_of_the_settings(text, tmp_path):
    document = parse_document(text, file := tmp_path / "example.yaml")
    data = YAML(typ="safe").load(text)
    if isinstance(data, list) or "replies" in data:
        file.write_text(text)
        assert read_script(file)
    elif (
        data.keys() <= Config.model_fields.keys()
        and not document.attempt(Config, document.data())[1]
    ):
        assert document.validate(Config)
    else:
        data = {"name": "example"} | REQUIRED | document.data()
        assert ready_actions.expand(document, data, None, tmp_path) == []
        assert document.attempt(Contract, data)[1] == []


def typed_in(page):
    text = page.read_text()
    lines = (
        line
        for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
        for line in block.replace("\\\n", " ").splitlines()
    )
    yield from (
        found[0]
        for line in lines
        if (found := re.search(r"(?<![\w./-])perdure [^|&;()>']*", line.partition(" #")[0]))
    )
    yield from re.findall(r"`(perdure [^`]*)`", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_each_command_that_a_page_names_exists_with_its_flags(page):
    for line in {*typed_in(page)} - {A_PLUGINS_COMMAND}:
        path, words = "perdure", re.sub(r"[][\\]", " ", line).partition(" -- ")[0].split()[1:]
        if words[:1] == ["batch"] and words[1:] and f"perdure batch {words[1]}" not in COMMANDS:
            words.insert(1, "run")  # As the command itself does.
        while words:
            word, command = words.pop(0), COMMANDS[path]
            if re.match(r"--?[a-z]", word) and word != "--help":
                options = {flag: p for p in command.params for flag in p.opts + p.secondary_opts}
                flag = re.match(r"[\w-]+", word)[0]
                assert flag in options, line
                del words[: not options[flag].is_flag]
            elif (
                hasattr(command, "commands") and re.fullmatch(r"[a-z-]+", word) and word != "--help"
            ):
                path += f" {word}"
                assert path in COMMANDS, line
