from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from perdure import verifiers
from perdure.contracts.checks import Check
from tests.sources.fixtures import site, tool_env

__all__ = ["site", "tool_env"]


@pytest.fixture
def verify(tool_env, tmp_path):
    """`verify(check, inputs=None, **fields_of_work)`."""

    async def no_judge(system, text):
        pytest.fail("Only a `judge` check may ask a model.")

    work = verifiers.RunWork(
        tool_env, tmp_path, "r1", "A digest", "Done.", {}, [], [], {}, False, no_judge
    )

    async def verify(check, inputs=None, **fields):
        given = replace(work, **{"tool_env": replace(tool_env, inputs=inputs or {}), **fields})
        return await verifiers.verify(TypeAdapter(Check).validate_python(check), given)

    return verify
