import os
import subprocess
from types import SimpleNamespace

import pytest

from tests.support.user import User
from tests.tools.mcp.server_process import TOKEN, calls_in, command


@pytest.fixture
def me(tmp_path, model):
    """Needs no service."""
    return User(SimpleNamespace(env=dict(os.environ)), tmp_path, model)


@pytest.fixture(scope="session")
def _http_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp")
    with subprocess.Popen([*command(folder), "--http"], stdout=subprocess.PIPE, text=True) as child:
        try:
            yield folder, child.stdout.readline().strip()
        finally:
            child.kill()


@pytest.fixture
def served(_http_server):
    """The test server over HTTP, as if it were new. Starting one takes seconds."""
    folder, url = _http_server
    for file in folder.iterdir():
        file.unlink()
    (folder / "token").write_text(TOKEN)
    config = {"url": url, "headers": {"Authorization": f"Bearer {TOKEN}"}}
    return SimpleNamespace(folder=folder, url=url, config=config, calls=lambda: calls_in(folder))
