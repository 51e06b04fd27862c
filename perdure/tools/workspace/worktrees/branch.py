"""The branch that a run leaves, as an effect in its ledger."""

import asyncio
from typing import Any

from perdure.core.messages import JsonObject, ToolSpec
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    Tool,
    ToolError,
    ToolTraits,
    UndoKind,
)
from perdure.tools.workspace.changes import storage, undo
from perdure.tools.workspace.changes.record import ChangeRecord, GitChange
from perdure.tools.workspace.changes.repository import Repository
from perdure.tools.workspace.worktrees import undo_items


class Branch(Tool):
    """The tool of that effect.

    Perdure creates the branch when the run ends, so this only undoes it.
    """

    spec = ToolSpec(name=undo_items.BRANCH, description="", parameters={})
    traits = ToolTraits(EffectClass.KEYED, UndoKind.EXACT)

    def parse(self, arguments: JsonObject) -> JsonObject:
        return arguments

    async def run(self, call: Invocation) -> InvocationResult:
        raise ToolError("A run's branch is made when the run ends.")

    def records(self, call: Invocation, receipt: Any) -> list[ChangeRecord]:
        if not ((worktree := call.tool_env.worktree) and (state := worktree.read()).commit):
            raise ToolError(storage.missing(call.tool_env.settings))
        change = GitChange(state.git_dir, {worktree.ref: [None, state.commit]})
        change.commits = state.commits
        repository = Repository(worktree.settings.environ, worktree.git_dir)
        try:
            if worktree.ref not in repository.refs and undo_items.is_reachable(repository, state):
                change.obstacle = "it was deleted or renamed, and its commits are in another branch"
        except OSError as error:
            change.obstacle = str(error)
        return [
            ChangeRecord(undo_items.BRANCH, [], storage.SavedFile(call.tool_env, None), [change])
        ]

    async def undo(self, call: Invocation, receipt: Any, key: str) -> InvocationResult:
        return await asyncio.to_thread(
            lambda: undo.undo(call.tool_env, self.records(call, receipt))
        )
