"""The context tier of a prompt: the profile's persona, the project's instructions, and skills."""

from collections.abc import Collection, Sequence
from pathlib import Path

from perdure.agent.skills import prompt_section
from perdure.core.errors import UsageError
from perdure.core.text import decode_own
from perdure.tools.base import ToolEnvironment
from perdure.tools.sensitive.inventory import run_masker

LONGEST_FILE = 20_000
"""The most characters of one file that go into a prompt."""

_PROJECT_FILES = ("AGENTS.md", "CLAUDE.md")


def sections(
    tool_env: ToolEnvironment, tools: Collection[str], skills: Sequence[str] = (), *, project: bool
) -> dict[str, str]:
    """The context sections, by heading. This does blocking I/O, and raises UsageError."""
    found = {"Persona": _text_of(tool_env, tool_env.settings.profile_folder / "SOUL.md")}
    if project and (file := project_file(tool_env.workspace)):
        found[f"The project's {file.name}"] = _why_left_out(tool_env, file) or _text_of(
            tool_env, file
        )
    if "skill_view" in tools:
        found["Skills"] = prompt_section.index(tool_env, may_write="skill_manage" in tools)
    found["Skills for this job"] = prompt_section.loaded(tool_env, skills) if skills else ""
    found["The workspace"] = _about_the_workspace(tool_env)
    return {heading: run_masker(tool_env).text(text) for heading, text in found.items()}


def _why_left_out(tool_env: ToolEnvironment, file: Path) -> str | None:
    from perdure.policy.provenance import files  # It needs the store, and `validate` does not.

    if tool_env.store and tool_env.store.read_now(files.first_untrusted, tool_env, [str(file)]):
        return (
            f"{file} is left out, because a command wrote it in a run that had read untrusted "
            "text. Tell the person. It is used again once they have reviewed and edited it."
        )
    return None


def _about_the_workspace(tool_env: ToolEnvironment) -> str:
    lines = []
    if tool_env.worktree:
        lines.append(
            "It is a git worktree of this run's own. Your changes are committed for you when you "
            "finish. Do not switch branches or use the stash."
        )
    if tool_env.protect:
        globs = ", ".join(f"`{glob}`" for glob in tool_env.protect)
        lines.append(
            f"These paths are protected: {globs}. You can read them, but not change, delete, move "
            "or add to them."
        )
    return "\n".join(lines)


def project_file(workspace: Path) -> Path | None:
    """The nearest instructions file, from the workspace up to the top of its git repository."""
    folders = [workspace, *workspace.parents]
    top = next((folder for folder in folders if (folder / ".git").exists()), workspace)
    for folder in folders[: folders.index(top) + 1]:
        for file in (folder / name for name in _PROJECT_FILES):
            # A symlink in a cloned repository must not send a file from elsewhere to the provider.
            if file.is_file() and file.resolve().is_relative_to(top.resolve()):
                return file
    return None


def _text_of(tool_env: ToolEnvironment, file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(8 * LONGEST_FILE)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.", "Fix or move it.") from None
    if len(data) == 8 * LONGEST_FILE:  # The cut may lie inside a character.
        data = data.rstrip(bytes(range(128, 256))) or data
    text = decode_own(data, str(file), tool_env.settings.config().encoding)
    cut = f"\n[The rest of {file.name} is left out.]" if len(text) > LONGEST_FILE else ""
    return text[:LONGEST_FILE] + cut
