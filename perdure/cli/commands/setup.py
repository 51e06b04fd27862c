"""`perdure setup`, and the offer of it to someone who has no model yet."""

import typer

from perdure.cli import terminal_input
from perdure.cli.caller import settings_of
from perdure.cli.render.output import err, out, plain
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import DEFAULT_PROFILE

_WITHOUT_QUESTIONS = """In a script, use:
  perdure config set model PROVIDER/MODEL
  perdure config set timezone ZONE
  perdure channels add NAME
  perdure pairing approve CODE --me
  perdure up --at-login"""


def setup(context: typer.Context) -> None:
    """Choose a model, a time zone and a messenger, and start at login. Safe to run again.

    A bare `perdure` or `perdure chat` offers this while no model is set. It looks for Ollama, LM
    Studio, vLLM and llama.cpp at their usual addresses, and saves a model only after that has
    called a tool. Each step is saved when it is done, so you can stop with Ctrl-C.
    """
    if not terminal_input.is_available():
        raise UsageError("`setup` asks questions, and needs a terminal.", _WITHOUT_QUESTIONS)
    from perdure.cli.setup import wizard

    wizard.run(context)
    show_next_steps(context)


def show_next_steps(context: typer.Context) -> None:
    if has_no_model(context):
        out.print("\nNo model is set yet. `perdure demo` and the tutorial need none.")
        return
    profile = context.obj.profile
    program = "perdure" if profile == DEFAULT_PROFILE else f"perdure --profile {profile}"
    out.print(plain("\nPerdure is set up.", "bold"))
    for command, purpose in (("chat", "Talk with the agent"), ("new", "Make a first job")):
        out.print(plain(f"  {program} {command:4}", "cyan") + plain(f"   {purpose}"))


def offer(context: typer.Context) -> bool:
    """Offers the set-up if no model is set, or with no terminal names it. Says whether it ran."""
    if not has_no_model(context):
        return False
    if not terminal_input.is_available():
        err.print("No model is set. Run `perdure setup` in a terminal.")
        return False
    terminal_input.discard_typed_ahead()
    if not terminal_input.confirm("No model is set. Set Perdure up now?", default=True):
        return False
    from perdure.cli.setup import wizard

    wizard.run(context)
    return True


def has_no_model(context: typer.Context) -> bool:
    """False if the settings cannot be read, which a set-up would not mend."""
    try:
        return settings_of(context).config().model is None
    except PerdureError:
        return False
