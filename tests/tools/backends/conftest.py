import pytest

from perdure.tools.shell.terminal import Terminal
from tests.support.workbench import Workbench


@pytest.fixture
async def bench(tmp_path):
    bench = Workbench(tmp_path.resolve())
    bench.change(run_id="run")
    yield bench
    await Terminal().close_resources(bench.tool_env)
