"""`perdure models`: what can be called, and whether it works. Neither starts the service."""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

from perdure.cli.caller import settings_of
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table

if TYPE_CHECKING:
    from perdure.client.models.catalog import ModelView, ProviderView
    from perdure.client.models.round_trip import ModelCheck

app = typer.Typer(name="models", help="List and try models.", no_args_is_help=True)


@app.command("list")
def list_(
    context: typer.Context,
    provider: Annotated[
        str | None, typer.Argument(help="Ask this provider for all of its models.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show the providers, whether each is set up, and the models in use."""
    from perdure.client.models import catalog

    settings = settings_of(context)
    if provider:
        offered = asyncio.run(catalog.offered_by(provider, settings))
        if as_json:
            print_json(offered)
        else:
            _show_models(offered, empty=f"{provider} lists no models.")
        return
    found = catalog.providers(settings)
    if as_json:
        print_json(found)
        return
    rows = [(each.name, each.wire or "", _state(each)) for each in found]
    print_table(("PROVIDER", "WIRE", "STATE"), rows, empty="")
    out.print()
    in_use = [model for each in found for model in each.models]
    _show_models(in_use, empty="No model is set. `perdure init` helps you to choose one.")


@app.command()
def test(
    context: typer.Context,
    model: Annotated[str | None, typer.Argument(help="Default: the profile's model.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Have a model call a tool and use its result. Exits with 1 if it cannot."""
    from perdure.client.models.round_trip import try_model

    trial = asyncio.run(try_model(model, settings_of(context)))
    if as_json:
        print_json(trial)
    else:
        show_trial(trial)
    raise typer.Exit(0 if trial.ok else 1)


def show_trial(trial: "ModelCheck") -> None:
    if trial.ok:
        out.print(
            Text.assemble(
                ("✓ ", "green"), plain(f"{trial.model} called a tool and used its result.")
            )
        )
    else:
        out.print(Text.assemble(("✗ ", "red"), plain(trial.problem)))
    if (spent := trial.usage).input_tokens:
        tokens = f"{spent.input_tokens:,} tokens in, {spent.output_tokens:,} out"
        tokens += " (estimated)" if spent.estimated else ""
        cost = "price not known" if spent.usd is None else f"${spent.usd:.4f}"
        out.print(plain(f"  {trial.seconds:.1f} s · {tokens} · {cost}", "dim"))
    for advice in trial.advice:
        out.print(plain(f"  {advice}"))


def _state(provider: "ProviderView") -> Text:
    if provider.problem:
        # The fix for a variable that is missing is the same in every row.
        cause = provider.problem.partition(" Export it,")[0]
        return plain(cause, "red" if provider.models else "dim")
    details = ", ".join(filter(None, [provider.host, *provider.keys]))
    return Text.assemble(("ready ", "green"), plain(details, "dim"))


def _show_models(models: list["ModelView"], *, empty: str) -> None:
    rows = [
        (
            each.name + (f" (shutdown: {each.shutdown_date})" if each.shutdown_date else ""),
            ", ".join(each.uses),
            f"{each.context_window:,}" if each.context_window else "not known",
            "${input:g} in, ${output:g} out".format(**each.price) if each.price else "not known",
        )
        for each in models
    ]
    print_table(("MODEL", "USED AS", "WINDOW", "PER MILLION TOKENS"), rows, empty=empty)
