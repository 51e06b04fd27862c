"""Images for a message, and the files that its text names."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from perdure.core.errors import UsageError
from perdure.core.images import LARGEST_IMAGE, image_of
from perdure.core.messages import Image

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
# As terminals write a dropped file: in quotes, with escaped spaces, or as a URL.
_DROPPED = re.compile(
    r"""(?<!\S)(?:'[~/][^'\n]{1,4096}'|"[~/][^"\n]{1,4096}"|(?:file://|~)?/(?:\\.|[^ \t\n\\])+)"""
)
_MENTION = re.compile(r"""(?<![^\s(])@("[^"\n]{1,1024}"|(?:\\.|[^\s\\]){1,1024})""")
MOST_MENTIONED = 20


def read_image(path: Path) -> Image:
    try:
        if not path.is_file():  # A pipe or a device could block for ever.
            raise UsageError(f"There is no file {path}.", "Check the path.")
        with path.open("rb") as file:
            return image_of(file.read(LARGEST_IMAGE + 1), str(path))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None


def path_from(typed: str, folder: Path) -> Path:
    """A path as it was typed or dropped."""
    if len(typed) > 1 and typed[0] == typed[-1] and typed[0] in "'\"":
        typed = typed[1:-1]
    elif typed.startswith("file://"):
        typed = unquote(typed.removeprefix("file://"))
    else:
        typed = re.sub(r"\\(.)", r"\1", typed)
    return folder / os.path.expanduser(typed)  # noqa: PTH111  # Path's raises on an unknown user.


def mentioned(text: str, workspace: Path, *, only_inside: bool) -> list[str]:
    """The files and folders that the text names as `@PATH`. Any other `@word` is only text."""
    found: dict[str, None] = {}
    for word in _MENTION.findall(text.replace("\0", "").encode(errors="replace").decode()):
        for spelling in filter(None, dict.fromkeys([word, word.rstrip(".,;:!?)")])):
            path = Path(os.path.normpath(path_from(spelling, workspace)))
            is_inside = path.is_relative_to(workspace)
            if (is_inside or not only_inside) and os.path.lexists(path):
                found[str(path.relative_to(workspace) if is_inside else path)] = None
                break
    return [*found][:MOST_MENTIONED]


def dropped(text: str) -> tuple[list[Path], str]:
    """The image files that the text names by their whole path, and the text without them."""
    paths: list[Path] = []

    def take(found: re.Match[str]) -> str:
        path = path_from(found[0], Path())
        if path.suffix.lower() not in _SUFFIXES or not os.path.isfile(path):  # noqa: PTH113
            return found[0]
        paths.append(path)
        return ""

    rest = _DROPPED.sub(take, text).strip()
    return list(dict.fromkeys(paths)), rest
