"""`{source.NAME}` and `{step.NAME}`: which data a fixed step uses."""

from typing import Any

from perdure.contracts.model import Contract
from perdure.contracts.templates import Reference, data_references, item_references, strings
from perdure.core.messages import JsonObject


def position(contract: Contract, reference: Reference) -> int | None:
    """Returns the index of the source or step that the placeholder names."""
    if reference.namespace == "item":
        names = [source.name for source in contract.sources]
        return names.index(it.source) if (it := contract.for_each) and it.source in names else None
    is_step = reference.namespace == "step"
    for index, each in enumerate(contract.steps if is_step else contract.sources):
        if reference.name == getattr(each, "name", None):
            return index
        if is_step and reference.name == str(index + 1):
            return index
    return None


def used_in(contract: Contract, value: Any) -> dict[Reference, int]:
    """Returns the placeholders in a step's arguments, each with its `position`.

    Braces that name nothing are text. Only a contract from before these placeholders has any.
    """
    texts = [text for _, text in strings(value)]
    found = [each for text in texts for each in (*data_references(text), *item_references(text))]
    return {each: at for each in found if (at := position(contract, each)) is not None}


def steps_in_use(contract: Contract) -> set[int]:
    """Returns the indexes of the steps whose results a later step uses."""
    used = used_in(contract, [step.arguments for step in contract.steps])
    return {at for reference, at in used.items() if reference.namespace == "step"}


def untrusted_arguments(contract: Contract, arguments: JsonObject) -> list[str]:
    """Returns the names of a step's arguments that take data which may not be the owner's own."""
    return [
        name
        for name, value in arguments.items()
        if any(
            reference.namespace == "step" or not contract.sources[at].trusted
            for reference, at in used_in(contract, {name: value}).items()
        )
    ]
