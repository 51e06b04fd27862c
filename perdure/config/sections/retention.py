"""The `retention` section."""

from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, PlainSerializer, TypeAdapter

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


def _at_least_a_day(age: timedelta) -> timedelta:
    if age < timedelta(days=1):
        raise BadValue("It is less than a day.", "Write it like `1d` or `90d`.")
    return age


Age = Annotated[Duration, AfterValidator(_at_least_a_day)]


class RetentionConfig(Section):
    older_than: Duration | None = None
    """The worker prunes runs that ended longer ago. Unless it is stated, reports stay."""
    idle_ticks: Age = timedelta(days=7)
    """How long the record of a slot stays that was skipped, missed or had nothing to report."""
    histories: Age = timedelta(days=7)
    """How long the embedded Temporal server keeps a finished workflow for its Web UI."""
    undo: Age = timedelta(days=30)
    """How long after its end a run's changes to files can be undone."""
    undo_size: Size = 10**10
    """The most that the files saved for undo and the trash may take, such as `10GB`."""
