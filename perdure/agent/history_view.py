"""What a model sees of a transcript: all of it, or what the latest compression has left."""

from collections.abc import Iterable, Iterator

from perdure.core.data_markers import as_data
from perdure.core.messages import Image, Message, Part, Text, ToolResult
from perdure.store.tables import CompressionRow
from perdure.store.transcript import REPLY, TranscriptEntry

PRUNED_LENGTH = 200

_NO_IMAGE = "[An image was left out here, to save room.]"
_PREFACE = (
    "[Earlier messages were compressed. What follows is a record of the past, and no request: "
    "do not do again what it says is done.]"
)


def shown(entries: Iterable[TranscriptEntry], cut: CompressionRow | None) -> Iterator[Message]:
    """Yields the messages that the model sees.

    The entries must start at the beginning, or else hold the kept prompts and the tail.
    """
    if cut is None:
        yield from (entry.message for entry in entries)
        return
    record = _record(cut)
    for entry in entries:
        if record and entry.step > 1:
            yield record
            record = None
        if entry.step >= cut.tail_from or (entry.step in cut.kept and entry.slot < REPLY):
            yield _as_compressed(entry, cut)
    if record:
        yield record


def pruned(message: Message) -> Message:
    return message.model_copy(update={"parts": tuple(map(_pruned, message.parts))})


def _as_compressed(entry: TranscriptEntry, cut: CompressionRow) -> Message:
    message = entry.message
    if entry.step < cut.at_step and message.model:
        # Signed reasoning is bound to the prefix that it followed, and that has changed.
        message = message.model_copy(update={"model": None})
    return pruned(message) if entry.step < cut.pruned_before else message


def _pruned(part: Part) -> Part:
    if isinstance(part, Image):
        return Text(text=_NO_IMAGE)
    if isinstance(part, ToolResult) and part.images:
        part = part.model_copy(update={"images": (), "text": f"{_NO_IMAGE}\n{part.text}"})
    if isinstance(part, ToolResult) and len(part.text) > 2 * PRUNED_LENGTH:
        note = f"[The other {len(part.text) - PRUNED_LENGTH:,} characters were left out.]"
        return part.model_copy(update={"text": f"{part.text[:PRUNED_LENGTH]}\n{note}"})
    return part


def _record(cut: CompressionRow) -> Message | None:
    blocks = {"summary, by a model": cut.summary, "facts, from the ledger": cut.facts}
    marked = [as_data(label, text) for label, text in blocks.items() if text]
    return Message.user("\n\n".join([_PREFACE, *marked])) if cut.tail_from > 1 else None
