import os
from types import SimpleNamespace

import pytest

from perdure.config.settings import Settings
from perdure.core.document import read_document
from tests.extras.hermes_import.sample import Hermes
from tests.support.user import User


class Owner(User):
    """Has no service, no model and no key."""

    def __init__(self, root, hermes):
        self.hermes, self.name, self.work = hermes, "owner", root / "work"
        self.work.mkdir()
        self.env = {**os.environ, "PERDURE_HOME": str(root / "home"), "COLUMNS": "200"}
        self.settings = Settings(self.env)
        self.home = SimpleNamespace(path=self.settings.home)
        self.jobs = self.work / "jobs"

    def imports(self, *flags):
        return self.json("import", "hermes", self.hermes.folder, "--to", "jobs", *flags)

    def written(self, name):
        return read_document(self.jobs / f"{name}.yaml").data()


@pytest.fixture
def hermes(tmp_path):
    return Hermes(tmp_path / "hermes")


@pytest.fixture
def owner(tmp_path, hermes):
    return Owner(tmp_path, hermes)
