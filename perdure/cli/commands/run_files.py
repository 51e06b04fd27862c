"""`runs diff` and `recover`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.caller import with_client
from perdure.cli.commands.runs import RunArgument
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, warn
from perdure.core.ids import short
from perdure.core.labels import printable
from perdure.core.problems import counted

if TYPE_CHECKING:
    from perdure.tools.workspace.changes.diff import FileDiffView

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "#": "bold"}
_MOST_NAMED = 20


def diff(
    context: typer.Context,
    run: RunArgument,
    stat: Annotated[bool, typer.Option("--stat", help="Only a line for each file.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show a run's net change to each file, even after later edits or an undo.

    It masks secrets, and leaves out caches and git's own files. It only names binary files, files
    over 1 MB, and those after the first 50 MB. A secret that was only exported is masked in earlier
    content only if it is exported to this command too.
    """
    found = with_client(context, lambda client: client.run_files.diff(run))
    if as_json:
        print_json(found)
        return
    if stat and found.files:
        _show_stat(found.files)
    for file in () if stat else found.files:
        text = f"# {file.status} {_name(file)}" + (f": {file.note}" if file.note else "")
        text = f"{text}\n{file.patch or ''}"
        if not out.is_terminal:
            sys.stdout.write(text)  # Rich would expand the tabs.
            continue
        for line in text.removesuffix("\n").split("\n"):
            out.print(plain(line, _COLOURS.get(line[:1], "")))
    sys.stdout.flush()
    for note in found.notes or ["It changed no file."] * (not found.files):
        err.print(plain(note))
    for warning in found.warnings:
        warn(warning)


def recover(
    context: typer.Context,
    run: RunArgument,
    to: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Instead of a new ./recovered-RUN.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Get back what undos of a run removed or replaced. It overwrites nothing."""
    from perdure.tools.workspace.changes.trash import EARLIER, KEPT_DAYS

    found = with_client(context, lambda client: client.run_files.recover(run, to))
    if as_json:
        print_json(found)
        return
    if found.folder is None:
        why = f"no undo of run {short(found.run)} displaced anything in the last {KEPT_DAYS} days"
        out.print(f"There is nothing to recover: {why}.")
        return
    out.print(plain(f"Copied {counted(len(found.files), 'file')} to {found.folder}:"))
    for name in found.files[:_MOST_NAMED]:
        out.print(plain(f"  {printable(name, keep='')}"))
    if (more := len(found.files) - _MOST_NAMED) > 0:
        out.print(f"  and {more:,} more")
    if any(name.endswith("~") for name in found.files):
        out.print("Where a name was taken, a further version has a number, as in `a.txt.~1~`.")
    if any(name.startswith(f"{EARLIER}/") for name in found.files):
        out.print(f"{EARLIER}/ has what the run overwrote or deleted, and no undo could put back.")
    if found.bundles:
        out.print("To get the undone commits back as branches recovered/…, run in the repository:")
    for name in found.bundles:
        bundle = shlex.quote(str(found.folder / name))
        out.print(plain(f"  git fetch {bundle} '+refs/heads/*:refs/heads/recovered/*'"))
    if found.bundles:
        out.print("For a commit that was on no branch, see `git bundle list-heads FILE`.")


def _show_stat(files: tuple["FileDiffView", ...]) -> None:
    for file in files:
        counts = f"  +{file.added:,} -{file.removed:,}" if file.patch else ""
        note = plain(f"  {file.note}" if file.note else "", "dim")
        out.print(plain(f"{file.status:<9}", "dim") + plain(_name(file) + counts) + note)
    added, removed = sum(f.added or 0 for f in files), sum(f.removed or 0 for f in files)
    out.print(
        f"{counted(len({file.path for file in files}), 'file')} changed, +{added:,} -{removed:,}"
    )


def _name(file: "FileDiffView") -> str:
    return f"{file.moved_from} → {file.path}" if file.moved_from else file.path
