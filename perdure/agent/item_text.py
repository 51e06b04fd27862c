"""How a model is shown the item of `for_each`, which a stranger may have written.

The system prompt keeps each `{item…}` as it is written. So it holds none of the item's text, and a
provider's cache serves it for every item. The brief then fills them in.
"""

import re
from collections.abc import Iterable
from typing import Any

from perdure.contracts.model import Contract
from perdure.contracts.templates import Values, item_references, render
from perdure.core.data_markers import as_data

_SHORT_AND_PLAIN = re.compile(r"[^\s<>]{0,200}")


def left_out(values: Values) -> Values:
    return {name: value for name, value in values.items() if name != "item"}


def marked(contract: Contract, values: Values) -> Values:
    """Puts an untrusted item's texts in data tags, except single words such as an id."""
    if "item" not in values or contract.sources[contract.item_source].trusted:
        return values
    return {**values, "item": _marked(values["item"])}


def filled_in(contract: Contract, values: Values, checks: Iterable[str]) -> str:
    """What the system prompt says about an item, said of this one. Raises TemplateError."""
    how = contract.instructions or ""
    lines = [
        "`{item}` stands for the item in the data above. Work on that one only.",
        f"The instructions for it: {render(how, values).strip()}" if item_references(how) else "",
        *(f"The verifier: {check}" for check in checks),
    ]
    return "\n".join(filter(None, lines))


def _marked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _marked(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_marked(each) for each in value]
    if isinstance(value, str) and not _SHORT_AND_PLAIN.fullmatch(value):
        return as_data("item", value)
    return value
