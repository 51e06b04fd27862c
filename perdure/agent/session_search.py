"""`session_search`: what was said in this principal's and profile's conversations."""

from typing import TYPE_CHECKING

from perdure.core.data_markers import as_data
from perdure.core.errors import UsageError
from perdure.core.ids import short
from perdure.tools.base import (
    EffectClass,
    Invocation,
    InvocationResult,
    ToolEnvironment,
    ToolError,
    ToolTraits,
)
from perdure.tools.typed import Arguments, TypedTool

if TYPE_CHECKING:
    from sqlmodel import Session

_HITS = 8
_RECENT = 10
_STEPS_AROUND = 2
_LONGEST_NEIGHBOUR = 1000


class _SearchArguments(Arguments):
    query: str | None = None
    """Words, a question or a "phrase". Omit it to list recent conversations."""
    session: str | None = None
    """With step, and no query: read around that hit."""
    step: int | None = None


class SessionSearch(TypedTool[_SearchArguments]):
    traits = ToolTraits(EffectClass.READ)

    def __init__(self) -> None:
        about = "Search past conversations, and the earlier turns of this one."
        super().__init__("session_search", about, _SearchArguments)

    async def run(self, call: Invocation) -> InvocationResult:
        args, store = self.args(call), call.tool_env.require_store()
        query = (args.query or "").strip()
        try:
            if args.session and (args.step is not None or not query):
                return await store.read(_around, call.tool_env, args.session, args.step)
            return await store.read(_hits, call.tool_env, query)
        except UsageError as error:
            raise ToolError(error.cause) from error


def _hits(db: "Session", tool_env: ToolEnvironment, query: str) -> InvocationResult:
    from perdure.store import search

    owner = tool_env.principal, tool_env.settings.profile
    if query:
        hits = search.find_closest(db, *owner, query, _HITS)
    else:
        hits = search.recent(db, *owner, _RECENT)
    if not hits:
        advice = "Try other words, or no query." if query else "There is no earlier conversation."
        return InvocationResult(f"Nothing was found. {advice}")
    local = tool_env.settings.config().local
    blocks = (
        as_data(
            f"session {short(hit.session)}{' (this one)' * (hit.session == tool_env.session_id)}, "
            f"step {hit.step}, {hit.role}, {local(hit.at):%Y-%m-%d %H:%M}",
            hit.excerpt if query else f"Began: {hit.title}\nLast: {hit.excerpt}",
        )
        for hit in hits
    )
    text = "\n".join([*blocks, "To read around one, call again with its session and step."])
    return InvocationResult(text, sessions=tuple(hit.session for hit in hits))


def _around(
    db: "Session", tool_env: ToolEnvironment, prefix: str, step: int | None
) -> InvocationResult:
    """With no step, it reads the session's end."""
    from perdure.store import search, sessions, transcript
    from perdure.store.tables import TranscriptRow

    session = sessions.find(db, tool_env.principal, tool_env.settings.profile, prefix)
    whole = db.get_one(TranscriptRow, session.transcript_id)
    end = 0 if session.is_deleted else session.next_step
    step = session.next_step - 1 if step is None else step
    blocks = []
    for near in range(max(1, step - _STEPS_AROUND), min(step + _STEPS_AROUND + 1, end)):
        entries = [] if search.was_undone(whole, near) else transcript.of_step(db, whole.id, near)
        for entry in sorted(entries, key=lambda entry: entry.slot):
            text = search.text_of(entry.message)
            if near != step and len(text) > _LONGEST_NEIGHBOUR:
                text = f"{text[:_LONGEST_NEIGHBOUR]} [Ask for step {near} to read on.]"
            if text and entry.mark != transcript.ASIDE:
                blocks.append(as_data(f"step {near}, {entry.message.role}", text))
    text = "\n".join(blocks) or f"There is nothing at step {step} of that session."
    return InvocationResult(text, sessions=(session.id,))
