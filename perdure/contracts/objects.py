"""Takes a contract that a program has built, as if it were a file that is never written."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from perdure.contracts.model import Contract
from perdure.core.document import YamlDocument, parse_document
from perdure.core.errors import UsageError
from perdure.core.text import LARGEST_FILE

_NEEDS_ESCAPE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
"""JSON may hold these as they are, and YAML refuses them or takes them for line breaks."""


def document_of(contract: Contract | Mapping[str, Any], folder: Path) -> YamlDocument:
    """Paths in the contract are relative to `folder`."""
    data = _stated(contract) if isinstance(contract, Contract) else dict(contract)
    # Grants, state and spending are kept by name, so nameless contracts would share them.
    if not (isinstance(name := data.get("name"), str) and name):
        raise UsageError("A contract that is given as an object has no `name`.", "Add one.")
    try:
        text = json.dumps(data, indent=1, ensure_ascii=False, default=_plain)
        is_too_large = len(text.encode()) > LARGEST_FILE
    except (TypeError, ValueError, RecursionError) as error:
        fix = "Use text, numbers, lists and dicts, as in a file."
        raise UsageError(f"The contract is not plain data: {error}.", fix) from None
    if is_too_large:
        fix = "Move long text to a file, and read it as a source."
        raise UsageError(f"A contract may have {LARGEST_FILE:,} bytes.", fix)
    text = _NEEDS_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return parse_document(text, folder / f"<{re.sub(r'[^a-z0-9-]', '-', name[:64])}>")


def _stated(contract: Contract) -> dict[str, Any]:
    data = contract.dump()
    if "retries" not in contract.budget.model_fields_set:  # To state the default changes it.
        del data["budget"]["retries"]
    return data


def _plain(value: object) -> object:
    return dict(value) if isinstance(value, Mapping) else to_jsonable_python(value)
