"""The branch that a run leaves, as an effect in its ledger."""

import asyncio
from typing import Any

from perdure.core.messages import JsonObject, ToolSpec
from perdure.tools.base import Call, EffectClass, Result, Tool, ToolError, Traits, Undo
from perdure.tools.changes import storage, undo
from perdure.tools.changes.record import GitChange, Record
from perdure.tools.changes.repository import Repository
from perdure.tools.worktrees import undo_items


class Branch(Tool):
    """Perdure makes the branch itself when the run ends, so this is only ever undone."""

    spec = ToolSpec(name=undo_items.BRANCH, description="", parameters={})
    traits = Traits(EffectClass.KEYED, Undo.EXACT)

    def parse(self, arguments: JsonObject) -> JsonObject:
        return arguments

    async def run(self, call: Call) -> Result:
        raise ToolError("A run's branch is made when the run ends.")

    def records(self, call: Call, receipt: Any) -> list[Record]:
        if not ((worktree := call.place.worktree) and (state := worktree.read()).commit):
            raise ToolError(storage.missing(call.place.settings))
        change = GitChange(state.git_dir, {worktree.ref: [None, state.commit]})
        change.commits = state.commits
        repository = Repository(worktree.settings.environ, worktree.git_dir)
        try:
            if worktree.ref not in repository.refs and undo_items.is_reachable(repository, state):
                change.obstacle = "it was deleted or renamed, and its commits are in another branch"
        except OSError as error:
            change.obstacle = str(error)
        return [Record(undo_items.BRANCH, [], storage.SavedFile(call.place, None), [change])]

    async def undo(self, call: Call, receipt: Any, key: str) -> Result:
        return await asyncio.to_thread(lambda: undo.undo(call.place, self.records(call, receipt)))
