"""How commands print: JSON for programs, Rich for people, and other people's text as text."""

import json
import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.measure import Measurement
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from perdure.core.labels import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]

_NARROWEST_REMARK = 40

out, err = Console(), Console()


def open_consoles() -> None:
    """Sets both up for the streams and the environment that this process has now."""
    for console in (out, err):
        Console.__init__(
            console,
            stderr=console is err,
            highlight=False,
            markup=False,
            emoji=False,
            soft_wrap=True,
        )


open_consoles()


def plain(text: object, style: str = "") -> Text:
    """Text from a model, a tool or a file, with control characters made visible."""
    lines = str(text).replace("\r\n", "\n")
    return Text(printable(lines), style=style)


def warn(text: object) -> None:
    err.print(plain("warning: ", "yellow") + plain(text))


def print_json(value: Any) -> None:
    """Prints JSON values, dataclasses and pydantic models, nested in any way."""
    from pydantic_core import to_jsonable_python

    sys.stdout.write(json.dumps(to_jsonable_python(value), indent=2) + "\n")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str) -> None:
    """A last column with no header holds remarks. They go under their rows if room is short."""
    cells = [[cell if isinstance(cell, Text) else plain(cell) for cell in row] for row in rows]
    if not cells:
        out.print(empty)
        return
    widths = _widths([[*map(Text, headers)], *cells])
    longest = max(row[-1].cell_len for row in cells)
    if not headers[-1] and (widths[-1] or 0) < min(longest, _NARROWEST_REMARK):
        print_table_with_remarks(headers[:-1], [(row[:-1], row[-1:]) for row in cells])
    else:
        out.print(_table(headers, widths, cells), soft_wrap=False)


def print_table_with_remarks(
    headers: Sequence[str], rows: Sequence[tuple[Sequence[Text], Sequence[Text]]]
) -> None:
    """Each row's remarks go under it, and take the whole width."""
    lines = [[*map(Text, headers)], *(cells for cells, _ in rows)]
    widths = [max(cell.cell_len for cell in column) for column in zip(*lines, strict=True)]
    while sum(widths) > out.width - 2 * (len(widths) - 1) and max(widths) > 1:
        widths[widths.index(max(widths))] -= 1
    for index, (cells, remarks) in enumerate(rows):
        out.print(_table(headers, widths, [cells], show_header=not index), soft_wrap=False)
        for remark in filter(None, remarks):
            out.print(Padding(remark, (0, 0, 0, 2), expand=False), soft_wrap=False)


def _table(
    headers: Sequence[str],
    widths: Sequence[int | None],
    rows: Iterable[Sequence[Text]],
    *,
    show_header: bool = True,
) -> Table:
    table = Table(box=None, header_style="dim", pad_edge=False, show_header=show_header)
    for header, width in zip(headers, widths, strict=True):
        table.add_column(header, overflow="fold", width=width)
    for row in rows:
        table.add_row(*row)
    return table


def _widths(rows: Sequence[Sequence[Text]]) -> Sequence[int | None]:
    """Narrows columns only as far as their longest word, so that no name or date is split."""
    columns = [
        [Measurement.get(out, out.options, cell) for cell in column]
        for column in zip_longest(*rows, fillvalue=Text())
    ]
    least = [max(each.minimum for each in column) for column in columns]
    widths = [max(each.maximum for each in column) for column in columns]
    room = out.width - 2 * (len(columns) - 1)
    if sum(least) > room:
        return [None] * len(columns)
    while sum(widths) > room:
        widths[max(range(len(widths)), key=lambda n: widths[n] - least[n])] -= 1
    return widths
