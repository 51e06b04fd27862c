"""Finds Chromium."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from perdure.config.settings import Settings
from perdure.core import optional_libraries
from perdure.tools.base import ToolError

NAMES = (
    *("chromium", "chromium-browser", "google-chrome", "google-chrome-stable"),
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


def find(settings: Settings, search_path: str | None = None) -> str:
    """Returns the path of Chromium. Raises ToolError, which says what to install."""
    if find_spec("playwright") is None:
        fix = optional_libraries.note_missing("browser")
        raise ToolError(f"The browser needs Playwright. {fix}")
    stated = settings.config().browser.program
    for name in [str(Path(stated).expanduser())] if stated else NAMES:
        if found := shutil.which(name, path=search_path or settings.environ.get("PATH")):
            return found
    if stated:
        raise ToolError(f"`browser.program` is {stated}, which is no program. Correct its path.")
    raise ToolError("The browser needs Chromium. Install it, or set `browser.program` to its path.")
