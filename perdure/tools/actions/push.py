"""An action's `push`: commits a run's changes, and makes or removes their branch on a git server.

The functions here do blocking I/O, and raise ToolError or OutcomeUnknown.
"""

import base64
import re
import time
from dataclasses import dataclass, field

from perdure.core.ids import RunId
from perdure.network import http
from perdure.tools.base import (
    Invocation,
    OutcomeUnknown,
    ToolEnvironment,
    ToolError,
    ToolUnavailable,
)
from perdure.tools.files import protection
from perdure.tools.workspace import git
from perdure.tools.workspace.changes.items import named
from perdure.tools.workspace.worktrees import lifecycle
from perdure.tools.workspace.worktrees.plumbing import Git
from perdure.tools.workspace.worktrees.state import Worktree

_ROUTE = re.compile(r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)")
_MOST_FILES_SHOWN = 50


def commit(tool_env: ToolEnvironment, message: str) -> str:
    """Commits what the run has changed, and returns the commit. Its worktree stays."""
    worktree = _worktree(tool_env)
    try:
        if changed := lifecycle.changed_protected(worktree, protection.protected_globs(tool_env)):
            raise ToolError(f"The run changed protected files: {named(changed)}.")
        text = f"{message.strip()}\n\nPerdure-Run: {tool_env.run_id}\n".replace("\0", "")
        made = lifecycle.commit(worktree, text.encode(errors="replace").decode())
    except OSError as error:
        raise ToolError(f"The run's changes could not be committed: {error}.") from None
    if made is None:
        raise ToolError("The run has changed no file, so there is nothing to push.")
    return made


def changed_files(tool_env: ToolEnvironment) -> list[str]:
    """A line for each file that differs on the run's branch, for an approver."""
    worktree = _worktree(tool_env)
    comparing = ("diff-tree", "-r", "--name-status", worktree.read().base, worktree.ref)
    lines = (Git(worktree.settings.environ, worktree.git_dir).find(*comparing) or "").splitlines()
    more = len(lines) - _MOST_FILES_SHOWN
    return [*lines[:_MOST_FILES_SHOWN], *[f"and {more:,} more"] * (more > 0)]


@dataclass(frozen=True)
class RemoteBranch:
    tool_env: ToolEnvironment
    url: str
    name: str
    commit: str
    user: str
    token: str = field(repr=False)

    def create(self, seconds: float) -> bool:
        """Returns False if an earlier attempt has made it. It never moves a branch that exists."""
        deadline = time.monotonic() + seconds
        heads = self._heads(deadline)
        if heads.get(self._ref) == self.commit:
            return False
        if self._ref in heads:
            raise ToolError(f"{http.describe(self.url)} has a branch `{self.name}` already.")
        self._require_public_base(heads, deadline)
        try:
            self._push(self.commit, expected="", deadline=deadline)
        except OSError as error:
            kind = ToolError if "failed to push some refs" in str(error) else OutcomeUnknown
            raise kind(f"The branch could not be pushed: {error}.") from None
        return True

    def remove(self, seconds: float) -> str:
        """Removes it unless somebody has moved it, and says which it was."""
        deadline = time.monotonic() + seconds
        tip = self._heads(deadline).get(self._ref)
        if tip not in (None, self.commit):
            return f"The branch `{self.name}` stays, as somebody has pushed to it."
        try:
            if tip:
                self._push("", expected=self.commit, deadline=deadline)
        except OSError as error:
            raise ToolUnavailable(f"`{self.name}` could not be removed: {error}.") from None
        return f"The branch `{self.name}` is removed."

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.name}"

    def _heads(self, deadline: float) -> dict[str, str]:
        try:
            lines = self._git("ls-remote", "--heads", "--", self.url, deadline=deadline)
        except OSError as error:
            raise ToolUnavailable(f"{http.describe(self.url)} cannot be read: {error}.") from None
        return {ref: tip for tip, _, ref in (line.partition("\t") for line in lines.splitlines())}

    def _require_public_base(self, heads: dict[str, str], deadline: float) -> None:
        """A push takes along every commit that the run started from, which may be private."""
        base = _worktree(self.tool_env).read().base
        listing = ("rev-list", "-1", "--ignore-missing", "--stdin", base, "--not", "--remotes")
        theirs = "".join(f"^{tip}\n" for tip in heads.values())
        try:
            is_private = self._git(*listing, given=theirs, deadline=deadline)
        except OSError as error:
            raise ToolError(f"The repository cannot be read: {error}.") from None
        if is_private:
            raise ToolError(
                f"The run started from the commit {base[:10]}, which you have not pushed, and its "
                "branch would publish that too. Push it, or check out one that is on the server."
            )

    def _push(self, commit: str, expected: str, deadline: float) -> None:
        only_this = ("--no-follow-tags", "--no-signed", "--recurse-submodules=no")
        lease = f"--force-with-lease={self._ref}:{expected}"
        change = f"{commit}:{self._ref}"
        self._git("push", *only_this, lease, "--", self.url, change, deadline=deadline)

    def _git(self, *arguments: str, deadline: float, given: str = "") -> str:
        environ = self.tool_env.settings.environ
        login = base64.b64encode(f"{self.user}:{self.token.strip()}".encode()).decode()
        # These are variables, since any user of the machine can read a program's arguments.
        settings = {
            f"http.{self.url}.extraHeader": f"Authorization: Basic {login}",
            "http.followRedirects": "false",
            "credential.helper": "",
            "core.askPass": "",
            # The longest match wins, so the user's own rules cannot send this to ssh.
            f"url.{self.url}.insteadOf": self.url,
            f"url.{self.url}.pushInsteadOf": self.url,
        }
        variables = git.environment(environ) | git.config_variables(settings)
        variables |= {name: value for name, value in environ.items() if _ROUTE.fullmatch(name)}
        variables |= {"GIT_ALLOW_PROTOCOL": "https:http", "GIT_TERMINAL_PROMPT": "0"}
        seconds = max(int(deadline - time.monotonic()), 1)
        git_dir = _worktree(self.tool_env).git_dir
        printed = git.run(variables, git_dir, *arguments, given=given.encode(), seconds=seconds)
        return printed.decode(errors="replace")


def remove_unused(branch: RemoteBranch, call: Invocation, seconds: float) -> None:
    """Removes the branch of a call that did not happen."""
    if not _is_shared(call):
        branch.remove(seconds)


def _is_shared(call: Invocation) -> bool:
    """Whether another call of the run may have pushed the same commit, and needs its branch."""
    from perdure.store import effects  # Checking a contract loads no SQL.

    if (store := call.tool_env.store) is None:
        return False
    return any(
        other.id != call.effect_id
        and other.prepared.get("commit") == call.prepared["commit"]
        and (other.state.stands or other.state.is_unsettled)
        for other in store.read_now(effects.of_run, RunId(call.tool_env.run_id))
    )


def _worktree(tool_env: ToolEnvironment) -> Worktree:
    if tool_env.worktree is None:
        raise ToolError("Only a run with `worktree: true` has a branch to push.")
    return tool_env.worktree
