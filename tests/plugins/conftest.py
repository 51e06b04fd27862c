import re
import textwrap
from pathlib import Path

import pytest

from perdure.config.settings import Settings
from tests.support.conversations import make_profile
from tests.support.user import User

PAGE = (Path(__file__).parents[2] / "docs/guides/plugins.md").read_text()


def documented(word, language="python"):
    [block] = [b for b in re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL) if word in b]
    return block


class Author(User):
    """Has a profile of their own, so that their plugins reach no other test."""

    def __init__(self, *args):
        super().__init__(*args)
        self.profile = make_profile(self)
        self.settings = Settings(self.env, self.profile)

    def cli(self, *args, **options):
        return super().cli("--profile", self.profile, *args, **options)

    def plug(self, name, source, *, project=False):
        folder = self.work / ".perdure" if project else self.settings.profile_folder
        path = folder / "plugins" / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("import perdure\n" + textwrap.dedent(source))
        return path

    documented = staticmethod(documented)

    def plugins(self):
        return {each["name"]: each for each in self.json("plugins", "list")}


@pytest.fixture
def author(shared_home, tmp_path, model):
    return Author(shared_home, tmp_path, model)
