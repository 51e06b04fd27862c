import shutil
from pathlib import Path

import pytest

import perdure
from tests.support import forking


@pytest.fixture
def own_copy(tmp_path):
    """Makes a home run a copy of the package, which the test may change. Returns its folder."""

    def install(home):
        copy = tmp_path / "site" / "perdure"
        shutil.copytree(Path(perdure.__file__).parent, copy)
        home.env["PYTHONPATH"] = str(copy.parent)
        forking.serve(home.env)
        return copy

    return install
