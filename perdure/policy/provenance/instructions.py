"""The files that agents load as instructions, and whether a person dictated a text to keep."""

import re
from pathlib import Path

from perdure.core import disk
from perdure.tools.base import ToolEnvironment
from perdure.tools.files import workspace_paths
from perdure.tools.sensitive.names import INSTRUCTIONS
from perdure.tools.workspace import git

_REQUEST = r"\b(?:remember|memori[sz]e|note|keep in mind|save|store|add|append|write|put|create)\b"
_NEGATION = re.compile(r"(\bnot|n['’]t|\bnever)( \w+)? $")  # noqa: RUF001
_QUOTES = "\"'`“”‘’"  # noqa: RUF001


def globs(tool_env: ToolEnvironment) -> tuple[str, ...]:
    """What a run in this workspace would load, and where symlinks among that lead. Blocks."""
    top, settings = workspace_paths.root(tool_env), tool_env.settings
    stated = (git.expand(settings.environ, each) for each in settings.config().skills.folders)
    folders = [*stated, top / ".agents/skills", top / ".claude/skills"]
    paths = [*(top / name for name in INSTRUCTIONS), *folders]
    paths += [each for folder in folders for each in _entries(folder) if each.is_symlink()]
    inside = (path for path in map(disk.real, paths) if top in path.parents)
    found = (re.sub(r"[*?[]", r"[\g<0>]", path.relative_to(top).as_posix()) for path in inside)
    return tuple(dict.fromkeys([*INSTRUCTIONS, *found]))


def is_named_by(glob: str) -> bool:
    """Whether a `when` pattern spells such a file out, as `*` and `*.md` do not."""
    return any(name.casefold() in glob.casefold() for name in INSTRUCTIONS)


def is_dictated(text: str, message: str) -> bool:
    """Whether the message asks to keep this very text, as in "Remember that I prefer tea."

    It must be all that follows the request, up to the end of a sentence or a quotation, since a
    part of a sentence can say the opposite of the whole.
    """
    wanted, said = _plain(text).strip(f".!{_QUOTES} ").removeprefix("- "), _plain(message)
    if not wanted or wanted not in said:
        return False
    opening = rf"(?: that |,? |(?:[^.!?:]|\.\w){{0,80}}?(?:: ?| (?=[{_QUOTES}])))"
    ending = rf"(?:[.!]?[{_QUOTES}]+(?!\w)|[.!](?: |$)|$)"
    request = rf"{_REQUEST}{opening}[{_QUOTES}]* ?(?:- )?{re.escape(wanted)} ?{ending}"
    found = re.finditer(request, said)
    return any(not _NEGATION.search(said[: each.start()][-40:]) for each in found)


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []
