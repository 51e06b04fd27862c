"""How the steps of the set-up ask, and save."""

from rich.columns import Columns
from rich.text import Text

from perdure.cli import terminal_input
from perdure.cli.render.output import out, plain, warn
from perdure.config.edit import set_value
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, did_you_mean
from perdure.service import setting_changes


def ask(question: str, default: str = "", *, unseen: bool = False) -> str:
    shown = plain(f"{question} [{default}]" if default else question).plain
    answer = terminal_input.prompt(shown, default="", show_default=False, hide_input=unseen)
    return answer.strip() or default


def choose(question: str, remarks: dict[str, str], unlisted: list[str]) -> str | None:
    """One of the keys of `remarks`, by name or number, or of `unlisted`. None after Enter."""
    names = list(remarks)
    show_choices([f"{name} ({remark})" if remark else name for name, remark in remarks.items()])
    while answer := picked(ask(question), names).lower():
        if answer in (*names, *unlisted):
            return answer
        out.print(plain(did_you_mean(answer, names) or "Type a number or a name from the list."))
    return None


def show_choices(choices: list[str]) -> None:
    if choices:
        cells = (
            Text.assemble((f"{n:>3} ", "cyan"), plain(each)) for n, each in enumerate(choices, 1)
        )
        out.print(Columns(cells, column_first=True, padding=(0, 2)), soft_wrap=False)


def picked(answer: str, choices: list[str]) -> str:
    return {str(n): each for n, each in enumerate(choices, 1)}.get(answer, answer)


def show_error(error: PerdureError) -> None:
    out.print(Text.assemble(("✗ ", "red"), plain(error)))


def save(settings: Settings, key: str, value: str, label: str = "") -> None:
    out.print(plain(f"Saved {label or key} in {set_value(settings, key, value)}", "dim"))
    if warning := setting_changes.apply(settings, key):
        warn(warning)
