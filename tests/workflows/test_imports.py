"""The lint keeps chance, clocks and I/O out of workflow code."""

import tomllib
from pathlib import Path

import pytest

from scripts.allowed_imports import violations

SETTINGS = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
[ALLOWED] = [c["allowed"] for c in SETTINGS["tool"]["importlinter"]["contracts"] if "allowed" in c]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import random", "random"),
        ("def later():\n    import subprocess", "subprocess"),
        ("import asyncio.subprocess", "asyncio.subprocess"),
        ("import asyncio as a\na.to_thread(print)", "asyncio.to_thread"),
        ("from datetime import datetime, timedelta", "datetime.datetime"),
        ("from temporalio.client import Client", "temporalio.client.Client"),
        ("from perdure.core.ids import RunId, random_id", "perdure.core.ids.random_id"),
        (
            "from perdure.activities.tools.calls import effects",
            "perdure.activities.tools.calls.effects",
        ),
        ("from .. import store", "...store"),
        ("__import__('os')", "__import__"),
    ],
)
def test_what_is_not_on_the_list_is_refused(source, name):
    assert [found for _, found in violations(source, ALLOWED)] == [name]
