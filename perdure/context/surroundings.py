"""The context tier of a prompt: the profile's persona, the project's instructions, and skills."""

from collections.abc import Collection, Sequence
from pathlib import Path

from perdure.context.skills import briefing
from perdure.core.errors import UsageError
from perdure.core.text import decode_own
from perdure.tools.base import Place

LONGEST_FILE = 20_000
"""Characters of one file that go into a prompt."""

_PROJECT_FILES = ("AGENTS.md", "CLAUDE.md")


def sections(
    place: Place, tools: Collection[str], skills: Sequence[str] = (), *, project: bool
) -> dict[str, str]:
    """By heading. Blocks, and raises UsageError."""
    found = {"Persona": _text_of(place, place.settings.profile_folder / "SOUL.md")}
    if project and (file := project_file(place.workspace)):
        found[f"The project's {file.name}"] = _why_left_out(place, file) or _text_of(place, file)
    if "skill_view" in tools:
        found["Skills"] = briefing.index(place, may_write="skill_manage" in tools)
    found["Skills for this job"] = briefing.loaded(place, skills) if skills else ""
    found["The workspace"] = _about_the_workspace(place)
    return {heading: place.masker().text(text) for heading, text in found.items()}


def _why_left_out(place: Place, file: Path) -> str | None:
    from perdure.effects.provenance import files  # It needs the store, and `validate` does not.

    if place.store and place.store.read_now(files.first_untrusted, place, [str(file)]):
        return (
            f"{file} is left out, because a command wrote it in a run that had read a stranger's "
            "text. Tell the person. It is used again once they have reviewed and edited it."
        )
    return None


def _about_the_workspace(place: Place) -> str:
    lines = []
    if place.worktree:
        lines.append(
            "It is a git worktree of this run's own. Your changes are committed for you when you "
            "finish. Do not switch branches or use the stash."
        )
    if place.protect:
        globs = ", ".join(f"`{glob}`" for glob in place.protect)
        lines.append(
            f"These paths are protected: {globs}. You can read them, but not change, delete, move "
            "or add to them."
        )
    return "\n".join(lines)


def project_file(workspace: Path) -> Path | None:
    """The nearest one, from the workspace up to the top of its git repository."""
    folders = [workspace, *workspace.parents]
    top = next((folder for folder in folders if (folder / ".git").exists()), workspace)
    for folder in folders[: folders.index(top) + 1]:
        for file in (folder / name for name in _PROJECT_FILES):
            # A cloned link must not carry a file from elsewhere to the provider.
            if file.is_file() and file.resolve().is_relative_to(top.resolve()):
                return file
    return None


def _text_of(place: Place, file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(8 * LONGEST_FILE)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.", "Mend or move it.") from None
    if len(data) == 8 * LONGEST_FILE:  # The cut may lie inside a character.
        data = data.rstrip(bytes(range(128, 256))) or data
    text = decode_own(data, str(file), place.settings.config().encoding)
    cut = f"\n[The rest of {file.name} is left out.]" if len(text) > LONGEST_FILE else ""
    return text[:LONGEST_FILE] + cut
