"""The `retention` section."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, PlainSerializer, TypeAdapter

from perdure.core.fields import Duration, Section
from perdure.core.problems import BadValue, shown

_SMALLEST, _LARGEST = 10**3, 10**18


def _parse_size(value: Any) -> int:
    with suppress(ValueError, OverflowError):
        if _SMALLEST <= (size := TypeAdapter(ByteSize).validate_python(value)) <= _LARGEST:
            return int(size)
    raise BadValue(
        f"{shown(value)} is not a size from 1KB to 1EB.", "Write it like `500MB` or `10GB`."
    )


def _format_size(size: int) -> str:
    units = (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("KB", 10**3), ("B", 1))
    return next(f"{size // scale}{unit}" for unit, scale in units if size % scale == 0)


Size = Annotated[
    int, BeforeValidator(_parse_size, int | str), PlainSerializer(_format_size, when_used="json")
]


class RetentionConfig(Section):
    older_than: Duration | None = None
    """The worker prunes runs that ended longer ago. Unless it is stated, no run is pruned."""
    undo_size: Size = 10**10
    """The most that the files saved for undo and the trash may take, such as `10GB`."""
