"""`perdure tools`."""

from pathlib import Path

import typer

from perdure.cli.caller import settings_of
from perdure.cli.render.output import JsonFlag, out, plain, print_json, print_table, warn

app = typer.Typer(name="tools", help="The tools that can be named.", no_args_is_help=True)


@app.command("list")
def list_tools(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List each tool with its class, its undo, and whether it works here."""
    from perdure.client.validation.tool_list import tool_list

    tools, load_errors = tool_list(settings_of(context), context.obj.principal, Path.cwd())
    if as_json:
        print_json(tools)
    else:
        rows = [
            (
                tool.name,
                tool.effect_class,
                "" if tool.effect_class == "read" else tool.undo,
                ", ".join(tool.toolsets),
                "yes" if tool.available else plain("no", "yellow"),
            )
            for tool in tools
        ]
        print_table(("TOOL", "CLASS", "UNDO", "TOOLSETS", "AVAILABLE"), rows, empty="")
        for reason in dict.fromkeys(tool.reason for tool in tools if tool.reason):
            out.print(plain(f"\n{reason}", "dim"))
    for why in load_errors:
        warn(why)
