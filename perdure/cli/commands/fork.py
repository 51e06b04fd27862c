"""`perdure runs fork`."""

from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.caller import with_client
from perdure.cli.render.output import JsonFlag, err, plain, print_json, warn

if TYPE_CHECKING:
    from perdure.client import Client


def fork(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or its start.")],
    from_step: Annotated[
        int, typer.Option(metavar="N", help="The first reply of the model to make anew.")
    ],
    model: Annotated[
        str | None, typer.Option("--model", "-m", help="provider/model, in place of the run's.")
    ] = None,
    instruction: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Tell the model this before that step.")
    ] = None,
    for_real: Annotated[
        bool, typer.Option("--for-real", help="Let its calls take effect, and deliver its report.")
    ] = False,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Start it, and do not follow it.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Try a run again from one of its steps, as a dry run unless told otherwise."""
    from perdure.cli import run_watcher
    from perdure.cli.render import run_log
    from perdure.client.runs.trials import Trials

    async def work(client: "Client") -> int:
        forked = await Trials(client).fork(
            run, from_step, model=model, instruction=instruction, for_real=for_real
        )
        for warning in forked.checked.warnings:
            warn(warning)
        workspace = forked.checked.file.workspace
        err.print(plain(f"It sees {workspace} as it is now, not as it was at step {from_step}."))
        started = await client.runs.get(forked.run)
        if not detach:
            return await run_watcher.watch(client, started, as_json=as_json)
        print_json(started) if as_json else run_log.show(run_log.detached(started))
        return 0

    raise typer.Exit(with_client(context, work))
