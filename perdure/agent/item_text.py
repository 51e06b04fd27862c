"""How a model is shown the item of `for_each`, which a stranger may have written.

The system prompt keeps each `{item…}` as it is written. So it holds none of the item's text, and a
provider's cache serves it for every item. The brief then fills them in.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from perdure.contracts.model import Contract
from perdure.contracts.templates import (
    TemplateError,
    Values,
    as_text,
    item_references,
    render,
    strings,
)
from perdure.core.data_markers import as_data

_WORD = "[A-Za-z0-9]{1,16}"
_IDENTIFIER = re.compile(rf"{_WORD}([_.:/@#-]{_WORD}){{0,2}}|[0-9a-fA-FTZ:.+-]{{0,40}}")
"""Up to three short words, a number, a date or a digest: too little for a sentence."""


def left_out(values: Values) -> Values:
    return {name: value for name, value in values.items() if name != "item"}


def marked(contract: Contract, values: Values) -> Values:
    """Puts an untrusted item's texts in data tags, except an identifier such as `PROJ-12`."""
    if "item" not in values or contract.sources[contract.item_source].trusted:
        return values
    shown = {"item": _marked(values["item"])}
    for _, text in strings(contract.dump()):
        for reference in item_references(text):
            with suppress(TemplateError):  # It is raised again where the text is rendered.
                shown[str(reference)] = _marked(reference.resolve(values))
    return {**values, **shown}


def filled_in(contract: Contract, values: Values, checks: Iterable[str]) -> str:
    """The instructions and checks with this item filled in. Raises TemplateError."""
    how = contract.instructions or ""
    lines = [
        "`{item}` stands for the item in the data above. Work on that one only.",
        f"The instructions for it: {render(how, values).strip()}" if item_references(how) else "",
        *(f"The verifier: {check}" for check in checks),
    ]
    return "\n".join(filter(None, lines))


def _marked(value: Any) -> str:
    text = as_text(value)
    return text if _IDENTIFIER.fullmatch(text) else as_data("item", text)
