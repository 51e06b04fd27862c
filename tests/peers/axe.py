"""Where the accessibility checker axe-core is, once `scripts/install-axe` has run."""

from functools import cache

from perdure.config.settings import Settings
from perdure.service import conda

VERSION = "4.14.1"


def folder():
    return conda.cache_folder(Settings()) / f"axe-core-{VERSION}"


@cache
def source():
    script = folder() / "node_modules/axe-core/axe.min.js"
    assert script.exists(), "Run scripts/install-axe first."
    return script.read_text()
