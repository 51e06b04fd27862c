"""What a command may not change: whatever would give a later run, or git, new instructions."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from perdure.core import disk
from perdure.tools.sandbox.supervisor.journal import Journal
from perdure.tools.sandbox.supervisor.repositories import (
    REPOSITORY_ENTRIES,
    Repositories,
    SharedRepository,
)
from perdure.tools.sensitive.instruction_rules import InstructionRules
from perdure.tools.sensitive.write_rules import WriteRules
from perdure.tools.workspace import contract_files, git
from perdure.tools.workspace.globs import Globs, is_cache

_SYMLINK_TRIAL = re.compile(r"t[a-z0-9]{6}")
"""The name of the symlink with which `git init` tests whether the file system has symlinks."""

_PROTECTED = "{} is protected, so it is read-only."
_CONTRACT = "{} is or would be a Perdure contract, which only a person may write."
_CONTROL = "{} tells git which programs to run or where a repository is, so it is read-only."
_OWNERS = (
    "{} belongs to the owner's repository. This run may commit to its own branch, {branch}, and "
    "may change no other branch, tag, stash or setting."
)
_SETTING = "Only a person may change the git setting `{setting}` in {}."
_SENSITIVE = "{} is a credential or start-up file, so it was not changed."
_INSTRUCTIONS = "{} holds instructions for later runs, so it was not changed."
_REMOTES = "{} says where git pushes to, so that was not changed."
_MASKED = "Git was not allowed to store the masked copy of {}."
_ASK = " To ask a person, call `terminal` with that path in `sensitive_files`."


class Rules:
    """Each check raises the OSError that the command gets, and notes the reason for the model."""

    def __init__(
        self,
        journal: Journal,
        roots: Sequence[str],
        read_only: Iterable[str],
        own_git_dirs: Iterable[str],
        environ: Mapping[str, str],
        protect: Iterable[str] = (),
        shared: Sequence[str] = (),
        sensitive: Mapping[str, Any] | None = None,
        instructions: Mapping[str, Any] | None = None,
    ) -> None:
        """Sets up the rules for one command.

        The config of `own_git_dirs` cannot be removed, while that of a nested repository can.
        `protect` is relative to the first root. `shared` is given for a run in its own worktree.
        """
        self._globs, self._sensitive = Globs(protect), WriteRules(**sensitive or {})
        self._instructions = InstructionRules(**instructions or {})
        self._shared = SharedRepository(*shared) if shared else None
        self._journal, self.roots, self._environ = journal, roots, environ
        self._read_only = tuple(map(disk.folded, read_only))
        self._own_configs = {f"{each}/{name}" for each in own_git_dirs for name in git.CONFIGS}
        self._configured: dict[str, tuple[str, ...]] = {}
        """By nested work tree: the hooks and included files that its config names."""
        self._installed: dict[str, bytes] = {}
        """By config file: the content that was last allowed."""
        self.repositories = Repositories(roots)

    def check_new(self, path: str, mode: int, *, moves_along: bool = False) -> None:
        folded = disk.folded(path)
        is_on_the_way = any(each.startswith(folded) for each in self._read_only)
        if folded.startswith(self._read_only) or (is_on_the_way and not stat.S_ISDIR(mode)):
            self._refuse(_PROTECTED, path)
        self._check_globs(path, mode)
        if self._shared and not self._shared.may_create(path, mode):
            self._refuse_shared(self._shared, path)
        self._check_git_arrival(path, mode)
        self._check_written(path, mode)
        if not moves_along and self._sensitive.refuses_new(path, mode):
            self._refuse_sensitive(path)
        self._instructions.created(path, mode)
        folder, _, name = path.rpartition("/")
        # The new repository's config may name hooks that are about to be checked out.
        if name == ".git":
            self._configured.setdefault(folder, ())
        elif name in REPOSITORY_ENTRIES and _completes_git_dir(folder, name):
            self._check_new_git_dir(folder)
        self.repositories.changed(path)

    def check_change(self, path: str, mode: int) -> None:
        self.check_status_change(path, mode)
        if self.is_read_by_git(path):
            self._refuse(_CONTROL, path)

    def check_status_change(self, path: str, mode: int) -> None:
        if self._sensitive.refuses_change(path, mode):
            self._refuse_sensitive(path)
        self._check_protected(path, mode)
        self._check_written(path, mode)
        if self._is_hook(path) and not stat.S_ISDIR(mode):
            self._refuse(_CONTROL, path)

    def check_removal(self, path: str, mode: int, *, moves_along: bool = False) -> None:
        if not moves_along and self._sensitive.refuses_removal(path, mode):
            self._refuse_sensitive(path)
        self._check_protected(path, mode)
        if path in self._own_configs or (self._is_configured(path) and not stat.S_ISDIR(mode)):
            self._refuse(_CONTROL, path)
        self.repositories.changed(path)

    def check_copy(self, source: str, mode: int, target: str) -> None:
        self.check_change(source, mode)
        self._check_content(target, source)

    def check_move(
        self,
        moved: Sequence[tuple[str, os.stat_result]],
        source: str,
        target: str,
        replaced: os.stat_result | None,
    ) -> None:
        if replaced:
            if self._sensitive.refuses_change(target, replaced.st_mode):
                self._refuse_sensitive(target)
            self._check_protected(target, replaced.st_mode)
            if self._is_pointer(target):
                self._refuse(_CONTROL, target)
        # A work tree that moves as a whole takes along hooks and settings that were in force.
        trees = tuple(f"{p.removesuffix('/.git')}/" for p, _ in moved[1:] if p.endswith("/.git"))
        for old, status in moved:
            new = target + old[len(source) :]
            moves_along = self._sensitive.moves_along(old, new, (source, target))
            if old.startswith(trees):
                if not moves_along and self._sensitive.refuses_removal(old, status.st_mode):
                    self._refuse_sensitive(old)
                self._check_protected(old, status.st_mode)
                self._check_protected(new, status.st_mode)
                continue
            self.check_removal(old, status.st_mode, moves_along=moves_along)
            self.check_new(new, status.st_mode, moves_along=moves_along)
            if self._is_hook(old) and not stat.S_ISDIR(status.st_mode):
                self._refuse(_CONTROL, old)
            if not stat.S_ISDIR(status.st_mode):
                self._check_content(new, old)

    def is_read_by_git(self, path: str) -> bool:
        return self._is_config(path) or self._is_pointer(path)

    def content_problem(self, path: str) -> str | None:
        """Returns why the content of a file that the command wrote is not allowed, or None."""
        return self._why_not(path, path, self._installed.get(path, b""))

    def _check_content(self, path: str, source: str) -> None:
        is_config = self._is_config(path)
        old = disk.peek(Path(path), git.LARGEST_CONFIG) if is_config else b""
        if why := self._why_not(path, source, old):
            is_question = why == _REMOTES.format(shown := self._journal.shown(path))
            self._refuse("{why}", path, needs=shown if is_question else None, why=why)
        if is_config:
            self._installed[path] = disk.peek(Path(source), git.LARGEST_CONFIG)

    def _why_not(self, path: str, source: str, old: bytes) -> str | None:
        """Returns why the content of `source` may not replace `old` at `path`, if it may not."""
        shown = self._journal.shown(path)
        if contract_files.is_yaml(path) and contract_files.holds_contract(Path(source)):
            return _CONTRACT.format(shown)
        if self._is_config(path):
            new, folder = disk.peek(Path(source), git.LARGEST_CONFIG), Path(path).parent
            if setting := git.unsafe_change(self._environ, old, new, self._is_inside(folder)):
                return _SETTING.format(shown, setting=setting)
            is_guarded = self._instructions.guards_remotes(path)
            if is_guarded and git.redirects_push(self._environ, old, new):
                return _REMOTES.format(shown)
        elif self._is_pointer(path) and not self._points_inside(path, source):
            return _CONTROL.format(shown)
        return None

    def _check_protected(self, path: str, mode: int) -> None:
        if disk.folded(path).startswith(self._read_only):
            self._refuse(_PROTECTED, path)
        self._check_globs(path, mode)
        if self._shared and not self._shared.may_change(path):
            self._refuse_shared(self._shared, path)
        is_yaml = not stat.S_ISDIR(mode) and contract_files.is_yaml(path)
        if is_yaml and contract_files.holds_contract(Path(path)):
            self._refuse(_CONTRACT, path)

    def _check_globs(self, path: str, mode: int) -> None:
        if (name := path.removeprefix(f"{self.roots[0]}/")) == path:
            return
        is_redirection = stat.S_ISLNK(mode) and self._globs.lead_through(name)
        if is_redirection or (self._globs.match(name) and not is_cache(name)):
            self._refuse(_PROTECTED, path)
        if self._instructions.guards(path, mode) and not is_cache(name):
            self._refuse(_INSTRUCTIONS, path, needs=name)

    def _check_written(self, path: str, mode: int) -> None:
        if self._instructions.refuses_write(path, mode):
            self._refuse(_INSTRUCTIONS, path, needs=self._journal.shown(path))
        if masked := self._sensitive.masked_file_in(path):
            self._refuse(_MASKED, masked, needs=self._journal.shown(masked))
        # The oldest way to define a remote is a file in one of these folders.
        is_remote = self._name_in_git_dir(path).startswith(("remotes/", "branches/"))
        if is_remote and self._instructions.guards_remotes(path):
            self._refuse(_CONTROL, path)

    def _refuse_sensitive(self, path: str) -> NoReturn:
        if self._sensitive.is_known(path):
            self._refuse(_SENSITIVE, path, needs=self._journal.shown(path))
        self._refuse(_SENSITIVE + _ASK, path)

    def _refuse_shared(self, shared: SharedRepository, path: str) -> NoReturn:
        if shared.is_optional(path):
            raise OSError(errno.EROFS, _OWNERS)
        self._refuse(_OWNERS, path, branch=shared.branch)

    def _check_git_arrival(self, path: str, mode: int) -> None:
        # Undo runs git outside the sandbox, and a symlink would lead its writes elsewhere.
        name = self._name_in_git_dir(path) if stat.S_ISLNK(mode) else ""
        is_link_in_git_dir = name and not _SYMLINK_TRIAL.fullmatch(name)
        if is_link_in_git_dir or (self._is_hook(path) and not stat.S_ISDIR(mode)):
            self._refuse(_CONTROL, path)

    def _check_new_git_dir(self, git_dir: str) -> None:
        """Checks a new git dir's hooks and config, which may be older than the git dir."""
        for folder, inner, files in os.walk(git_dir):
            for path in (f"{folder}/{name}" for name in (*inner, *files)):
                name = path[len(git_dir) + 1 :]
                is_hook = name.startswith("hooks/") and not name.endswith(".sample")
                if is_hook or os.path.islink(path):
                    self._refuse(_CONTROL, path)
                if name in git.CONFIGS and path not in self._installed:
                    config, is_inside = disk.peek(Path(path), git.LARGEST_CONFIG), self._is_inside
                    if git.unsafe_change(self._environ, b"", config, is_inside(Path(git_dir))):
                        self._refuse(_CONTROL, path)

    def _name_in_git_dir(self, path: str) -> str:
        git_dir = self.repositories.git_dir_of(path)
        return path[len(git_dir) + 1 :].lower() if git_dir else ""

    def _is_config(self, path: str) -> bool:
        return self._name_in_git_dir(path) in git.CONFIGS

    def _is_pointer(self, path: str) -> bool:
        is_dot_git = git.is_dot_git(path.rpartition("/")[2]) and not _is_folder(path)
        return is_dot_git or self._name_in_git_dir(path) == "commondir"

    def _is_hook(self, path: str) -> bool:
        name = self._name_in_git_dir(path)
        is_usual = f"{name}/".startswith("hooks/") and not name.endswith(".sample")
        return is_usual or self._is_configured(path)

    def _is_configured(self, path: str) -> bool:
        for tree in self.repositories.work_trees_of(path):
            if tree not in self._configured:
                named = map(disk.real, git.configured_controls(self._environ, Path(tree)))
                own = git.common_dir(git.git_dir(Path(tree)))
                self._configured[tree] = tuple(
                    disk.folded(str(each)) for each in named if not each.is_relative_to(own)
                )
            if disk.folded(path).startswith(self._configured[tree]):
                return True
        return False

    def _points_inside(self, path: str, source: str) -> bool:
        is_link = os.path.islink(source)
        text = os.readlink(source) if is_link else os.fsdecode(disk.peek(Path(source), 8192))
        target = text.removeprefix("gitdir:").strip()
        if path.endswith("/commondir"):
            return target in ("", "../..") and Path(path).parent.parent.name == "worktrees"
        return self._is_inside(Path(path).parent)(target)

    def _is_inside(self, folder: Path) -> Callable[[str], bool]:
        """Returns a test of whether a path relative to `folder` leads into a writable root."""
        return lambda path: (
            "\0" not in path and any(map(disk.real(folder / path).is_relative_to, self.roots))
        )

    def _refuse(
        self, reason: str, path: str, *, needs: str | None = None, **fields: str
    ) -> NoReturn:
        text = reason.format(self._journal.shown(path), **fields) + _ASK * bool(needs)
        is_protected = reason in (_PROTECTED, _CONTRACT) or contract_files.is_yaml(path)
        if is_protected and not (needs or self._sensitive.is_in_home(path)):
            needs = ""
        self._journal.note(text, needs=needs)
        raise OSError(errno.EROFS, reason)


def _completes_git_dir(folder: str, name: str) -> bool:
    def has(*names: str) -> bool:
        return all(each == name or os.path.lexists(f"{folder}/{each}") for each in names)

    is_one_already = git.is_dot_git(folder.rpartition("/")[2]) or git.is_git_dir(Path(folder))
    return not is_one_already and (has("HEAD", "objects", "refs") or has("HEAD", "commondir"))


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
