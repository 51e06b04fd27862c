import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from perdure.cli.main import app
from perdure.cli.main import command as program
from perdure.cli.render.help_page import FIRST_COMMANDS


def imported_by(*args):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *args], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(re.findall(r"\| +(\w+)", done.stderr))


@pytest.mark.parametrize("command", [(), ("run",), ("schedules", "list")])
def test_help_imports_neither_temporal_nor_sql(command):
    found = imported_by("-m", "perdure", *command, "--help")

    assert "typer" in found and not found & {"temporalio", "sqlalchemy", "sqlmodel"}


def test_neither_the_client_nor_an_idle_worker_imports_a_provider_sdk():
    found = imported_by("-c", "import perdure.client.facade, perdure.worker")

    assert "temporalio" in found and not found & {"openai", "anthropic"}


@pytest.mark.parametrize("command", [(), ("run",), ("schedules", "list")])
def test_help_gives_a_flag_no_value(command):
    shown = CliRunner().invoke(app, [*command, "--help"]).output

    assert "Show this message" in shown and "<bool>" not in shown


def test_help_leads_with_eight_commands_and_names_every_other():
    first, rest = CliRunner().invoke(app, ["--help"]).output.split("More commands")

    assert re.findall(r"^  (\w+)", first, re.MULTILINE) == [*FIRST_COMMANDS]
    assert len(FIRST_COMMANDS) == 8 and {*FIRST_COMMANDS} < {*program().commands}
    assert {*program().commands} - {*FIRST_COMMANDS} <= {*re.findall(r"[\w-]+", rest)}
