"""Reads the rows of a JSONL or CSV file. A bad row becomes an error of its own."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from perdure.core.charsets import UnknownEncoding, identify
from perdure.core.errors import UsageError
from perdure.core.messages import JsonObject
from perdure.core.text import half_width, tidy

LARGEST_FILE = 200 * 2**20
LARGEST_ROW = 2**20

_DELIMITERS = ",;\t|"
_MOST_TITLE_LINES = 10
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_SPREADSHEET_NUMBERS = (
    (re.compile(r"-?[1-9]\d{0,2}([,' \xa0\u202f])\d{3}(\1\d{3})*(\.\d+)?", re.ASCII), "."),
    (re.compile(r"-?([1-9]\d{0,2}([. \xa0\u202f])\d{3}(\2\d{3})*|\d+)(,\d+)?", re.ASCII), ","),
)


@dataclass(frozen=True)
class InputRecord:
    line: int
    data: JsonObject = field(default_factory=dict)
    error: str | None = None


def reader(
    path: Path,
    wanted: Collection[str] = (),
    encoding: str | None = None,
    default: str | None = None,
) -> Callable[[], Iterator[InputRecord]]:
    """Returns a function that iterates over the file's rows afresh. Raises UsageError.

    The `wanted` columns tell a CSV file's header from a title above it. The encodings are those of
    `charsets.identify`.
    """
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise UsageError(f"{path} is over the limit of 200 MB.", "Split it.")
        found = identify(io.BytesIO(data), encoding, default)
        text = tidy(found.decode(data, found.errors))
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
    except UnknownEncoding as why:
        fix = f"Save it as UTF-8, or name its encoding, such as {why.examples}, with --encoding."
        raise UsageError(f"{path} {why}.", fix) from None
    except UnicodeError:
        raise UsageError(f"{path} is not text.", "Save it as CSV or JSONL, in UTF-8.") from None
    is_json = "json" in path.suffix.lower() or (
        path.suffix.lower() not in (".csv", ".tsv") and re.match(r"\s*[{\[]", text)
    )
    return lambda: _json_rows(text) if is_json else _csv_rows(text, wanted)


def plain_number(cell: str, *, dot_may_group: bool) -> str:
    """A spreadsheet's number as a program writes it. Raises UsageError if it could mean two."""
    if _AMBIGUOUS.fullmatch(cell := half_width(cell).strip()) and (dot_may_group or "," in cell):
        raise UsageError(f"`{cell}` could mean two numbers.", "Write it without grouping.")
    if (point := decimal_mark(cell)) is None:
        return cell
    return "".join("." if c == point else c for c in cell if c in f"0123456789-{point}")


def decimal_mark(cell: str) -> str | None:
    """A number's decimal separator, or None unless its grouping or comma shows which it is."""
    if _AMBIGUOUS.fullmatch(cell) or cell.lstrip("-").isdigit():
        return None
    return next((mark for pattern, mark in _SPREADSHEET_NUMBERS if pattern.fullmatch(cell)), None)


def _json_rows(text: str) -> Iterator[InputRecord]:
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        whole = None
    if isinstance(whole, list | dict):
        values = whole if isinstance(whole, list) else [whole]
        yield from (_record(number, value) for number, value in enumerate(values, 1))
        return
    for number, line in enumerate(io.StringIO(text), 1):
        if line := line.strip().lstrip("\ufeff"):
            try:
                yield _record(number, json.loads(line))
            except (ValueError, RecursionError) as error:
                yield InputRecord(
                    number, error=f"This is not JSON: {getattr(error, 'msg', error)}."
                )


def _record(line: int, value: object) -> InputRecord:
    if not isinstance(value, dict):
        return InputRecord(line, error='A row is a JSON object, such as {"name": "value"}.')
    try:
        size = len(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except UnicodeError:
        return InputRecord(line, error="This holds half a character, or text in another encoding.")
    except (ValueError, RecursionError):
        return InputRecord(line, error="This holds NaN or Infinity.")
    if size > LARGEST_ROW:
        return InputRecord(line, error="This row is over the limit of 1 MB.")
    return InputRecord(line, value)


def _csv_rows(text: str, wanted: Collection[str]) -> Iterator[InputRecord]:
    csv.field_size_limit(LARGEST_FILE)
    skipped, delimiter = _layout(text, wanted)
    lines = io.StringIO(text)
    for _ in range(skipped):
        lines.readline()
    header: list[str] = []
    for line, cells in _cells(lines, delimiter, skipped):
        if isinstance(cells, str):
            yield InputRecord(line, error=cells)
        elif not header:
            header = [cell.strip() for cell in cells]
            while not header[-1]:
                header.pop()
            if twice := [name for name in header if name and header.count(name) > 1]:
                raise UsageError(f"The column `{twice[0]}` is there twice.", "Rename one.")
        elif len(cells) < len(header) or any(cells[len(header) :]):
            yield InputRecord(
                line, error=f"It has {len(cells)} cells, and the header {len(header)}."
            )
        else:
            pairs = zip(header, cells, strict=False)
            yield _record(line, {name: cell or None for name, cell in pairs if name})


def _layout(text: str, wanted: Collection[str]) -> tuple[int, str]:
    """How many lines stand above the header, and the delimiter."""
    stated = re.match(r'"?sep=(.)"?\1*\n', text)

    def delimiter_in(line: str) -> str:
        return stated[1] if stated else max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", line).count)

    def columns_in(line: str) -> int:
        return len({cell.strip().strip('"') for cell in line.split(delimiter_in(line))} & {*wanted})

    top = [*islice(io.StringIO(text), _MOST_TITLE_LINES + 1)]
    if columns_in(header := max(top, key=columns_in, default="")):
        return top.index(header), delimiter_in(header)
    return bool(stated), delimiter_in(text.lstrip().partition("\n")[0])


def _cells(
    lines: io.StringIO, delimiter: str, before: int
) -> Iterator[tuple[int, list[str] | str]]:
    """The cells of each row that is not blank, or what is wrong with it."""
    while True:
        start, line = lines.tell(), before + 1
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error:
            # An open quote must not swallow the rows after it.
            lines.seek(start)
            lines.readline()
            before += 1
            yield line, "A quote is not closed, or has text after it."
            continue
        before += rows.line_num
        if any(cell.strip() for cell in cells):
            yield line, cells
