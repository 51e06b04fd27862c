"""Where GitHub's OpenAPI description is, once `scripts/install-github-description` has run."""

from perdure.config.settings import Settings
from perdure.service import conda

VERSION = "24.0.0"


def file():
    return conda.cache_folder(Settings()) / f"github-openapi-{VERSION}.json"
