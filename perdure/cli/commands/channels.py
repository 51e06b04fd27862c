"""`perdure channels`: sets up the chat services, and checks them."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import settings_of
from perdure.cli.render.output import JsonFlag, err, out, plain, print_json, print_table

if TYPE_CHECKING:
    from perdure.client.home.channels import ChannelCheck, ChannelSetup

app = typer.Typer(name="channels", help="Set up the chat services.", no_args_is_help=True)

_NAMES = "A chat service, as in `perdure channels list`."
Name = Annotated[str, typer.Argument(help=_NAMES)]


@app.command()
def add(
    context: typer.Context,
    name: Name,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="A setting of this channel. Repeatable."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Set up a channel, or change one. Nothing is saved unless the service accepts it.

    Secrets are asked for, unseen. With no terminal they come from the environment or .env.
    """
    from perdure.client.home.channels import ChannelSetup

    draft = ChannelSetup(settings_of(context), name, assignments or ())
    settings, checked = draft.settings, connect(draft)
    if as_json:
        print_json(checked)
        return
    out.print(plain(f"Connected to {name} as {checked.account}."))
    out.print(plain(f"Saved in {settings.config_file} and {settings.env_file}.", "dim"))
    if why := draft.why_only_sends():
        out.print(plain(f"\n{why}"))
        return
    out.print("\nNobody can use it before they are paired:")
    out.print("  1. Run `perdure up`, which starts the gateway.")
    out.print(plain(f"  2. Write to {checked.account}. It answers with a code."))
    out.print("  3. Run `perdure pairing approve CODE`, which asks whether that is you.")


@app.command("list")
def list_(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List the chat services, and which are set up."""
    from perdure.client.home.channels import listed

    found = listed(settings_of(context))
    if as_json:
        print_json(found)
        return
    rows = [(c.name, c.problem or ("set up" if c.configured else "not set up")) for c in found]
    print_table(("Channel", "State"), rows, empty="")
    if not any(each.configured for each in found):
        err.print("Set one up with `perdure channels add NAME`.")


@app.command()
def check(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help=f"{_NAMES} All, if left out.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Ask each service whether it accepts the credentials. Exits with 1 if one does not."""
    import asyncio

    from perdure.client.home import channels

    found = asyncio.run(channels.check(settings_of(context), name))
    if as_json:
        print_json(found)
    else:
        rows = [(c.name, "ok" if c.ok else "failed", c.account or c.problem) for c in found]
        empty = "No channel is set up. Run `perdure channels add NAME`."
        print_table(("Channel", "Check", "Detail"), rows, empty=empty)
    if not all(each.ok for each in found):
        raise typer.Exit(1)


@app.command()
def remove(context: typer.Context, name: Name, as_json: JsonFlag = False) -> None:
    """Remove a channel's settings and secrets. Pairings and sessions stay."""
    from perdure.client.home import channels

    removed = channels.remove(settings_of(context), name)
    if as_json:
        print_json({"name": name, "removed": removed})
    else:
        out.print(f"Removed {', '.join(removed)}." if removed else f"{name} was not set up.")


def connect(draft: "ChannelSetup") -> "ChannelCheck":
    """Asks for what the channel lacks, if there is a terminal, and saves it."""
    import asyncio

    if draft.missing_keys() or not all(map(draft.settings.get, draft.secret_names())):
        for number, step in enumerate(draft.service.setup_steps, 1):
            err.print(f"{number}. {step}")
        err.print()
    if sys.stdin.isatty():
        _ask(draft)
    return asyncio.run(draft.save())


def _ask(draft: "ChannelSetup") -> None:
    while missing := draft.missing_keys():
        draft.set(missing[0], terminal_input.prompt(missing[0], err=True))
    for name in draft.secret_names():  # It refuses a wrong setting before anyone fetches a token.
        if draft.settings.environ.get(name):
            err.print(f"Using the exported {name}.")
            continue
        is_saved = bool(draft.settings.get(name))
        question = f"{name} (not shown{'; Enter keeps the saved one' if is_saved else ''})"
        default = "" if is_saved else None
        if value := terminal_input.prompt(
            question, default, hide_input=True, show_default=False, err=True
        ):
            draft.set_secret(name, value)
