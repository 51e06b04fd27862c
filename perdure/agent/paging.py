"""A long text is stored whole. The model gets a page of it, and a way to read on."""

from pydantic import NonNegativeInt
from sqlmodel import Session

from perdure.core.ids import TranscriptId
from perdure.store.tables import OutputRow, TranscriptRow
from perdure.tools.base import EffectClass, Invocation, InvocationResult, ToolError, ToolTraits
from perdure.tools.typed import Arguments, TypedTool

READ_OUTPUT = "read_output"

PAGE = 30_000
"""The size of a page, in characters."""

_SMALLEST_PAGE = 1_000


class _ReadOutputArguments(Arguments):
    name: str
    offset: NonNegativeInt = 0


class ReadOutput(TypedTool[_ReadOutputArguments]):
    traits = ToolTraits(EffectClass.READ)

    def __init__(self, size: int = PAGE) -> None:
        description = "Read on in a source or a result that was too long to show whole."
        super().__init__(READ_OUTPUT, description, _ReadOutputArguments)
        self._size = size

    async def run(self, call: Invocation) -> InvocationResult:
        args, store, of = (
            self.args(call),
            call.tool_env.require_store(),
            call.tool_env.transcript_id,
        )
        assert of
        text = await store.read(page, of, args.name, args.offset, self._size)
        if text is None:
            raise ToolError("No output has that name. Use the one in the note where it was cut.")
        return InvocationResult(text)


def page_size(window: int | None) -> int:
    """The page size: about a sixth of a small context window, so one result cannot fill it."""
    return max(_SMALLEST_PAGE, min(PAGE, window // 2)) if window else PAGE


def first_page(db: Session, of: TranscriptId, name: str, text: str, size: int = PAGE) -> str:
    # A text that is barely too long is not worth another call.
    if len(text) <= size + size // 15:
        return text
    db.merge(OutputRow(transcript_id=of, name=name, text=text))
    offer_read_output(db.get_one(TranscriptRow, of))
    # A command's conclusion is usually at the end of its output.
    head, tail = size * 4 // 5, size // 5
    return f"{text[:head]}\n{_how_to_go_on(name, head, len(text) - head - tail)}\n{text[-tail:]}"


def page(db: Session, of: TranscriptId, name: str, offset: int, size: int = PAGE) -> str | None:
    output = db.get(OutputRow, (of, name))
    if output is None:
        return None
    end = offset + size
    more = f"\n{_how_to_go_on(name, end, len(output.text) - end)}" if end < len(output.text) else ""
    return (output.text[offset:end] or f"[It has only {len(output.text):,} characters.]") + more


def offer_read_output(row: TranscriptRow) -> None:
    """Adds the tool for an agent that started without it."""
    if all(spec["name"] != READ_OUTPUT for spec in row.tools):
        row.tools, row.revision = [*row.tools, ReadOutput().spec.model_dump()], row.revision + 1


def _how_to_go_on(name: str, offset: int, left_out: int) -> str:
    return (
        f"[{left_out:,} characters are left out here. "
        f'To read on, call read_output with name="{name}" and offset={offset}.]'
    )
