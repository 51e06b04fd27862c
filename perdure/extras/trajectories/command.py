"""`runs export`, and the writing of training files."""

import json
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.caller import with_client
from perdure.cli.export_file import OutOption, SubAgents, file_named, writing
from perdure.cli.render.output import JsonFlag, err, plain, print_json
from perdure.core.errors import UsageError

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.extras.trajectories.export import ExportResult


class TrainingFormat(StrEnum):
    SHAREGPT = "sharegpt"
    OPENAI = "openai"


def export(
    context: typer.Context,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="By default, all of your runs.")
    ] = None,
    form: Annotated[
        TrainingFormat | None, typer.Option("--format", help="Of the JSON Lines.")
    ] = None,
    script: Annotated[
        bool, typer.Option("--script", help="Write one run as a file for the scripted model.")
    ] = False,
    contract: Annotated[str | None, typer.Option(metavar="NAME", help="Only its runs.")] = None,
    batch: Annotated[str | None, typer.Option(metavar="ID", help="Only this batch's runs.")] = None,
    min_reward: Annotated[
        float | None, typer.Option(min=0, max=1, help="Only runs with at least this reward.")
    ] = None,
    sub_agents: SubAgents = False,
    out: OutOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Write runs out as examples to train on, or one run as a script that replays it.

    With --out, --json prints `file`, `rewards`, `examples` and `left_out`.

    An `openai` line has `messages` and `tools`, and its reward goes to the same line of
    `train.rewards.jsonl`, if --out is `train.jsonl`.

    A `sharegpt` line has `conversations`, whose turns are from `system`, `human`, `gpt` or `tool`,
    with JSON in `<tools>`, `<tool_call>` and `<tool_response>` tags, and holds the reward itself.

    Beside `reward` stand `verified`, `verdict`, `run`, `session`,
    `contract`, `model`, `dry_run`, `status`, `layer`, `sub_agent` and `part`. Runs that are open or
    have fixed steps are left out.
    """
    from perdure.extras.trajectories.export import Trajectories
    from perdure.extras.trajectories.scripts import Scripts

    path, named = file_named(out), runs or []
    if as_json and path is None:
        raise UsageError("--json reports on a file that was written.", "Add --out FILE.")
    if script:
        if len(named) != 1 or form or contract or batch or sub_agents or min_reward is not None:
            raise UsageError("--script takes one run, and no format or filter.")
        text = with_client(context, lambda client: Scripts(client).of_run(named[0]))
        with writing(path) as write:
            write(text)
        if path:
            print_json({"file": path}) if as_json else err.print(plain(f"Wrote {path}."))
        return
    if form is None:
        raise UsageError(
            "Say what to write.", "Add --format sharegpt, --format openai or --script."
        )

    async def work(client: "Client") -> None:
        found = Trajectories(client).of_runs(
            named, contract=contract, batch=batch, min_reward=min_reward, sub_agents=sub_agents
        )
        await write_examples(found, form, path, as_json=as_json)

    with_client(context, work)


def export_session(
    context: typer.Context, session: str, form: str, path: Path | None, sub_agents: bool
) -> None:
    """Does the work of `sessions export` for the training formats."""
    from perdure.extras.trajectories.export import Trajectories

    async def work(client: "Client") -> None:
        found = Trajectories(client).of_session(session, sub_agents=sub_agents)
        await write_examples(found, TrainingFormat(form), path)

    with_client(context, work)


async def write_examples(
    found: AsyncIterator["ExportResult"],
    form: TrainingFormat,
    path: Path | None,
    *,
    as_json: bool = False,
) -> None:
    """Writes the examples.

    OpenAI's upload takes no extra keys, so its rewards get their own file.
    """
    from perdure.extras.trajectories import formats
    from perdure.extras.trajectories.sharegpt import sharegpt

    beside = path.with_suffix(".rewards.jsonl") if path and form is TrainingFormat.OPENAI else None
    count, left_out = 0, Counter[str]()
    with ExitStack() as files:
        write = files.enter_context(writing(path))
        write_facts = files.enter_context(writing(beside)) if beside else None
        async for exported in found:
            left_out.update(filter(None, [exported.left_out]))
            for line in exported.lines:
                count += 1
                # In ASCII, since some readers end a line at U+2028 too.
                if form is TrainingFormat.OPENAI:
                    write(f"{json.dumps(formats.openai(line.example))}\n")
                else:
                    write(f"{json.dumps(sharegpt(line.example) | line.facts)}\n")
                if write_facts:
                    write_facts(f"{json.dumps(line.facts)}\n")
        reasons = ", ".join(f"{number:,} {why}" for why, number in left_out.items())
        omitted = f"Left out: {reasons}." if reasons else None
        if not count:
            raise UsageError("There is nothing to export.", omitted or "See `perdure runs list`.")
    if as_json:
        print_json({"file": path, "rewards": beside, "examples": count, "left_out": dict(left_out)})
        return
    where = f" to {path}" * bool(path) + f", with the rewards in {beside}" * bool(beside)
    wrote = f"Wrote {count:,} example{'s' * (count != 1)}{where}."
    err.print(plain(" ".join(filter(None, [wrote, omitted]))))
