"""Small contracts and calls, for the tests of tools that a contract declares."""

import os
import socket
from contextlib import contextmanager
from dataclasses import replace

from perdure.config.settings import Settings
from perdure.contracts.model import Contract
from perdure.tools.base import FIRST_READ, Invocation, ToolEnvironment


def contract_with(**fields):
    required = {
        "outcome": "A ticket is open.",
        "budget": {"tool_calls": 5},
        "verifier": [{"file": "out.md"}],
        "consumer": {"name": "owner", "decides": "What to do next."},
    }
    return Contract.model_validate(required | fields)


def call_of(tool, workspace, arguments=None, *, key="key-1", inputs=None, **secrets):
    tool_env = ToolEnvironment(
        Settings({**os.environ, **secrets}),
        workspace,
        inputs=inputs or {},
        secret_names=tuple(secrets),
        run_id="run-1",
    )
    return Invocation(tool_env, tool.parse(arguments or {}), key)


async def claimed(tool, call):
    """The call as the ledger has it just before it is sent."""
    prepared = await tool.prepare(call)
    if tool.traits.reads_first:
        prepared[FIRST_READ] = await tool.read_first(call)
    return replace(call, prepared=prepared)


@contextmanager
def refusing_url():
    """A port that is ours, so that nothing else can answer there, and on which nobody listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
