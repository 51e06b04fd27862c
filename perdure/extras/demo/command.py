"""`perdure demo`: prints the two scenarios as they happen."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from perdure.cli.caller import with_client
from perdure.cli.render.output import JsonFlag, plain, print_json
from perdure.core.ids import short

if TYPE_CHECKING:
    from pathlib import Path

    from perdure.client import Client
    from perdure.client.runs.views import RunView
    from perdure.extras.demo.scenario import CrashResult, RollbackResult

_ACT_1 = (
    "Act 1: a run outlives its worker",
    "An agent writes release notes. After its first file, the demo kills the worker.",
)
_ACT_2 = (
    "Act 2: a failed run is rolled back",
    "An agent prepares release 1.4.0. The release check wants a sign-off from QA,\n"
    "which is missing, and which the agent has no authority to write.",
)


def demo(
    context: typer.Context,
    scripted: Annotated[
        bool, typer.Option("--scripted", help="Call no model, even if one is set up.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Watch a run survive a crash, and a failed run roll back. Needs no key."""
    went_as_expected = with_client(context, lambda client: _play(client, scripted, as_json))
    raise typer.Exit(0 if went_as_expected else 1)


async def _play(client: "Client", scripted: bool, as_json: bool) -> bool:
    from perdure import service
    from perdure.cli import run_watcher
    from perdure.cli.render import run_log
    from perdure.extras.demo.scenario import Demo, why_scripted

    def tell(lines: Iterator[Text]) -> None:
        run_log.show(() if as_json else lines)

    async def follow(run: "RunView") -> object:
        if as_json:
            return await client.runs.wait(run.id)
        return await run_watcher.watch(client, run, as_json=False)

    why = "You asked for --scripted." if scripted else why_scripted(client.settings)
    play = Demo(client, follow, scripted=why is not None)
    tell(_opening(why, client.settings.config().model))
    await client.dispatch()

    tell(_act(*_ACT_1))
    crash, rollback = await play.crash(), None
    tell(_ledger(crash))
    if not crash.surprises:
        tell(_act(*_ACT_2))
        rollback = await play.rollback()
        tell(_files(rollback))

    surprises = (rollback or crash).surprises
    ui_url = service.status(client.settings).temporal.ui_url
    tell(_verdict(surprises, crash, scripted=why is not None))
    tell(_closing(play.folder, ui_url, (rollback or crash).run))
    if as_json:
        facts = {"ok": not surprises, "model": crash.run.model, "scripted": why is not None}
        places = {"folder": play.folder, "ui_url": ui_url}
        print_json({**facts, "why_scripted": why, **places, "crash": crash, "rollback": rollback})
    return not surprises


def _opening(why_scripted: str | None, model: str | None) -> Iterator[Text]:
    if why_scripted:
        yield plain(f"{why_scripted} So a scripted model plays replies from a file.", "yellow")
        yield Text("All else is real: Temporal, the worker, the files and the verifier.")
    else:
        yield plain(f"The demo makes a few calls to your model, {model}.")


def _act(title: str, plot: str) -> Iterator[Text]:
    yield Text(f"\n{title}", "bold cyan")
    yield Text(f"{plot}\n")


def _ledger(crash: "CrashResult") -> Iterator[Text]:
    from perdure.cli.render.run_log import line

    if crash.ledger:
        yield Text("\nThe ledger", "bold")
    for effect in crash.ledger:
        when = "before the kill" if effect.before_kill else "after it"
        how = "once" if effect.once else "not known to be once"
        detail = f"{how}, {when}" if crash.killed_pid else how
        yield line(effect.once, f"{short(effect.id)}  {effect.label}", detail)


def _files(rollback: "RollbackResult") -> Iterator[Text]:
    from perdure.cli.render.run_log import line

    if rollback.files:
        yield Text("\nThe files that it changed, by SHA-256", "bold")
    for file in rollback.files:
        before, after = (
            digest[:12] if digest else "absent" for digest in (file.before, file.after)
        )
        yield line(file.before == file.after, file.path, f"{before} before, {after} now")
    if not rollback.surprises:
        yield Text("Every file in the project is byte for byte as it was.")


def _verdict(surprises: list[str], crash: "CrashResult", *, scripted: bool) -> Iterator[Text]:
    if not surprises:
        but = ", with the kill left out" if crash.kill_left_out else ""
        yield Text(f"\nBoth acts went as told{but}.", "bold green")
        return
    yield Text("\nThe demo did not go as told.", "bold red")
    yield from (plain(f"  {surprise}") for surprise in surprises)
    without = "" if scripted else " `perdure demo --scripted` calls no model."
    yield Text(f"`perdure doctor` checks the setup.{without}")


def _closing(folder: "Path", ui_url: str | None, last: "RunView") -> Iterator[Text]:
    from perdure.extras.demo.scenario import RELEASE

    yield Text.assemble(("Files   ", "dim"), plain(folder))
    if ui_url:
        yield Text.assemble(("Web UI  ", "dim"), plain(ui_url))
    yield Text("\nNext", "bold")
    for command, purpose in {
        f"perdure runs show {short(last.id)}": "what the last run wrote, and its evidence",
        f"perdure explain {shlex.quote(str(folder / RELEASE))}": "a contract in words",
        "perdure init": "write your own",
        "perdure down": "stop the service, which is still running",
    }.items():
        yield plain(f"  {command}", "cyan") + Text(f"  # {purpose}", "dim")
