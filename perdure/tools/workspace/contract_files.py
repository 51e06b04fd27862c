"""Recognises a contract by its content, without loading it."""

import re
from pathlib import Path

from perdure.core import disk
from perdure.tools.files import text

LARGEST_CONTRACT = 2_000_000
"""A size in bytes that is above what the contract loader accepts."""

_LARGEST_PARSED = 50_000
_KEY = r"""{start}["']?({names})["']?\s*:"""


def is_yaml(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def holds_contract(path: Path) -> bool:
    return is_contract(disk.peek(path, LARGEST_CONTRACT))


def is_contract(data: bytes) -> bool:
    """Whether this is YAML with a top-level `outcome`, and a `verifier` or a `consumer`."""
    document = text.decode(data) if len(data) <= LARGEST_CONTRACT else None
    if document is None:
        return False
    source = document.text
    if _has_keys(source, start="^"):
        return True
    if "outcome" not in source and not re.search(r"\\[xuU\n]", source):
        return False
    if len(source) <= _LARGEST_PARSED:  # The parser takes seconds for a megabyte.
        try:
            from ruamel.yaml import YAML  # Importing it takes longer than most commands do.

            keys = YAML(typ="safe").load(source)
        except Exception:  # The parser raises many types, and the contract loader is more lenient.
            return _has_keys(source, start=r"\b")
        return (
            isinstance(keys, dict)
            and "outcome" in keys
            and bool({"verifier", "consumer"} & {*keys})
        )
    return _has_keys(source, start=r"\b")


def _has_keys(source: str, start: str) -> bool:
    return all(
        re.search(_KEY.format(start=start, names=names), source, re.MULTILINE)
        for names in ("outcome", "verifier|consumer")
    )
