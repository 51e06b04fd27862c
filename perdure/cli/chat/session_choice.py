"""Which session `chat --resume` goes on with, when it is given no id."""

import sys
from pathlib import Path

from rich.text import Text

from perdure.cli.local_time import local
from perdure.cli.render.output import out, plain
from perdure.cli.terminal_input import read_line
from perdure.client import Client
from perdure.core.errors import UsageError
from perdure.core.ids import SessionId

_OFFERED = 9


async def for_folder(client: Client, folder: Path, may_leave: bool) -> SessionId | None:
    """The folder's latest, or else the one that the person picks. None starts a new one."""
    for latest in await client.conversations.resumable(1, folder):
        return latest.id
    others = await client.conversations.resumable(_OFFERED) if may_leave else []
    if not others:
        raise UsageError(f"There is no session yet in {folder}.", "Leave out --resume.")
    out.print(plain(f"No session has worked in {folder}. These work in other folders:"))
    by_number = {str(number): each for number, each in enumerate(others, 1)}
    for number, each in by_number.items():
        where = plain(f"  {local(each.updated_at):%b %d %H:%M} · {each.workspace}", "dim")
        out.print(Text(f"  {number} ", "bold cyan") + plain(each.title) + where)
    prompt = Text("Type a number, or only Enter for a new session here: ", "bold yellow")
    try:
        while typed := (await read_line(sys.stdin.fileno(), out, prompt)).strip():
            if typed in by_number:
                return by_number[typed].id
    except EOFError:
        raise UsageError("No session was chosen.", "Name one: --resume ID") from None
    return None
