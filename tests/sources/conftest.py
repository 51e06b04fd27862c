import json
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from perdure.contracts.sources import Source
from perdure.sources import reader
from perdure.tools.sensitive.inventory import run_masker
from tests.sources.fixtures import site, tool_env

__all__ = ["site", "tool_env"]


@pytest.fixture
def reread(tool_env):
    """The whole reading, by a run that follows the successful one which read `after`."""

    async def reread(after=None, inputs=None, run="r1", last_result=None, **source):
        parsed = TypeAdapter(Source).validate_python(source)
        stored = json.dumps(run_masker(tool_env).data(after.memory) if after else {})
        recall = reader.SourceHistory(json.loads(stored), last_result)
        return await reader.read(parsed, replace(tool_env, inputs=inputs or {}), run, recall)

    return reread


@pytest.fixture
def read(reread):
    async def read(**source):
        return (await reread(**source)).text

    return read


@pytest.fixture
def refusal(read):
    async def refusal(**source):
        with pytest.raises(reader.SourceError) as caught:
            await read(**source)
        return caught.value

    return refusal
