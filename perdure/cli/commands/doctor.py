"""`perdure doctor`."""

import typer

from perdure.cli.caller import with_client
from perdure.cli.commands.setup import has_no_model
from perdure.cli.render.output import JsonFlag, out, plain, print_json

_SYMBOLS = {
    "ok": ("✓", "green"),
    "advice": ("!", "yellow"),
    "problem": ("✗", "red"),
    "skipped": ("·", "dim"),
}


def doctor(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Check this machine and home, and say how to fix what is wrong. Starts nothing."""
    from perdure.client.home.check_outcome import CheckStatus
    from perdure.client.home.doctor import examine

    found = with_client(context, examine)
    problems = [each.check for each in found if each.status is CheckStatus.PROBLEM]
    if as_json:
        print_json({"ok": not problems, "checks": found})
    else:
        width = max(len(each.check) for each in found) + 2
        margin = "\n" + " " * (width + 2)
        for each in found:
            label = plain(*_SYMBOLS[each.status]) + plain(f" {each.check:<{width}}")
            out.print(label + plain(each.detail.replace("\n", margin)), end="")
            out.print(plain(f"\n{each.fix}".replace("\n", margin), "cyan") if each.fix else "")
        if problems:
            out.print(f"\nTo fix: {', '.join(problems)}.")
        elif has_no_model(context):
            out.print("\nNot ready yet: no model is set. Run `perdure setup`.")
        else:
            out.print("\nNo problems.")
    raise typer.Exit(1 if problems else 0)
