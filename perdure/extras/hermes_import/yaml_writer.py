"""Lays out an imported contract, and keeps its text from being read as placeholders."""

import re
from typing import Any

from perdure.contracts.model import Contract
from perdure.contracts.placeholders import misplaced_placeholders
from perdure.contracts.templates import split
from perdure.core.yaml_writer import dump_yaml, yaml_comment

BRACE = "{input.brace}"
"""An input that holds `{`, for text that no doubling of braces would keep as it is."""

_PLACEHOLDER = re.compile(r"\{(?:input|param|secret|result|key|run)\b[^{}]*\}")


class YamlPage:
    """A YAML file that is written key by key, with comments between the keys."""

    def __init__(self) -> None:
        self._text = ""

    def __str__(self) -> str:
        return self._text

    def gap(self) -> None:
        if self._text and not self._text.endswith("\n\n"):
            self._text += "\n"

    def comment(self, text: str) -> None:
        self._text += yaml_comment(text)

    def put(self, key: str, value: Any, comment: str = "") -> None:
        """Leaves out a value that is empty."""
        if value or value is False:
            if comment:
                self.gap()
                self.comment(comment)
            self._text += dump_yaml({key: value})


def literal(text: str) -> str:
    """A template that stands for exactly this text."""
    for written in (text, _PLACEHOLDER.sub(r"{\g<0>}", text)):
        if "{" not in text or (split(written) == [text] and _is_allowed(written)):
            return written
    return text.replace("{", BRACE)


def _is_allowed(instructions: str) -> bool:
    contract = Contract.model_validate(
        {
            "name": "trial",
            "outcome": "None.",
            "instructions": instructions,
            "budget": {"model_calls": 1},
            "verifier": {"report": {}},
            "consumer": {"name": "nobody", "decides": "Nothing."},
        }
    )
    return all(finding.is_warning for finding in misplaced_placeholders(contract))
