"""The one reader of YAML that people write: contracts, `config.yaml` and scripted models."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from perdure.core.errors import UsageError, did_you_mean
from perdure.core.problems import BadValue, InvalidFile, Location, Problem, listed, shown
from perdure.core.text import read_text
from perdure.core.yaml_tree import Node, Tree, parse_tree

M = TypeVar("M", bound=BaseModel)

_KINDS = {
    "string": ("text", "If it is text, put it in quotes."),
    "int": ("a whole number", "Write it like `3`."),
    "float": ("a number", "Write it like `0.25`."),
    "finite": ("a number", "Write it like `0.25`."),
    "bool": ("`true` or `false`", "Write one of the two."),
    "list": ("a list", "Write it like `[a, b]`."),
    "tuple": ("a list", "Write it like `[a, b]`."),
    "dict": ("a mapping", "Write `key: value` lines, indented, with a space after the colon."),
    "model": ("a mapping", "Write `key: value` lines, indented, with a space after the colon."),
}
_BOUNDS = {"ge": "at least", "gt": "more than", "le": "at most", "lt": "less than"}


def read_document(path: Path) -> "YamlDocument":
    """Raises InvalidFile if the file cannot be read, or is not YAML."""
    return parse_document(read_located(path), path)


def read_located(path: Path) -> str:
    """The file's text. Raises InvalidFile, which names the file as every other problem does."""
    try:
        return read_text(path)
    except UsageError as error:
        raise InvalidFile([Problem(path, 1, 1, error.cause, error.fix)]) from None


def parse_document(text: str, file: Path) -> "YamlDocument":
    return YamlDocument(file, parse_tree(text, file))


@dataclass(frozen=True)
class YamlDocument:
    file: Path
    tree: Tree

    def data(self) -> Any:
        """The content as JSON values. None if the file is empty."""
        return self.tree.root.data()

    def validate(self, model: type[M]) -> M:
        """The content as `model`. Raises InvalidFile with everything that is wrong."""
        data = self.data()
        value, problems = self.attempt(model, {} if data is None else data)
        if value is None or self.tree.problems:
            raise InvalidFile([*self.tree.problems, *problems])
        return value

    def attempt(self, model: type[M], data: Any) -> tuple[M | None, list[Problem]]:
        """Validates `data`, which has this document's layout and may be changed in place."""
        while True:
            try:
                return model.model_validate(data), []
            except ValidationError as error:
                details = error.errors()
            respelled = [self._respell(data, d["loc"]) for d in details if _wants_text(d)]
            if not any(respelled):
                return None, [self._explain(detail) for detail in details]

    def problem(
        self, location: Location, cause: str, fix: str | None = None, *, at_key: bool = False
    ) -> Problem:
        """A problem at `location`, or at the nearest place above it that the file has."""
        node, _ = self._find(location)
        at_key = at_key or node.value is None or node.depth > 0
        position = (at_key and node.key_position) or node.position
        return Problem(self.file, *position, cause, fix, location)

    def _find(self, location: Location) -> tuple[Node, Location]:
        """The nearest node to `location`.

        It skips steps that the file lacks, like a lone value's index.
        """
        node = self.tree.root
        path: Location = ()
        for step in location:
            if isinstance(node.value, dict):
                present = step in node.value
            else:
                present = isinstance(node.value, list) and step in range(len(node.value))
            if present:
                node, path = node.value[step], (*path, step)
        return node, path

    def _respell(self, data: Any, location: Location) -> bool:
        """Gives a text field what was typed, so that `contains: 1.10` does not look for `1.1`."""
        node, path = self._find(location)
        if node.spelling is None or not path:
            return False
        for step in path[:-1]:
            data = data[step]
        changed: bool = data[path[-1]] != node.spelling
        data[path[-1]] = node.spelling
        return changed

    def _explain(self, detail: ErrorDetails) -> Problem:
        location, error = detail["loc"], detail.get("ctx", {}).get("error")
        if isinstance(error, BadValue):
            if error.key is not None:
                return self.problem((*location, error.key), error.cause, error.fix, at_key=True)
            at_key = location[-1:] == ("[key]",)
            return self.problem(location, error.cause, error.fix, at_key=at_key)
        if detail["type"] == "extra_forbidden":
            cause = f"Unknown key {shown(location[-1])}."
            return self.problem(location, cause, "Correct it or remove it.", at_key=True)
        if detail["type"] == "missing":
            label = _label((*self._find(location[:-1])[1], location[-1]))
            return self.problem(location, f"{label} is required.", "Add it.")
        complaint, fix = _plain_error(detail)
        return self.problem(location, f"{_label(self._find(location)[1])} {complaint}.", fix)


def _wants_text(detail: ErrorDetails) -> bool:
    return detail["type"] == "string_type"


def _label(path: Location) -> str:
    steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return shown(steps.removeprefix(".")) if path else "The file"


def _plain_error(detail: ErrorDetails) -> tuple[str, str | None]:
    """Pydantic's error in plain words, and its fix."""
    kind, value, context = detail["type"], detail["input"], detail.get("ctx", {})
    if value is None or (kind.endswith("too_short") and context["min_length"] == 1):
        return "is empty", "Give it a value. One that starts with `#` needs quotes."
    if kind in ("literal_error", "enum"):
        choices = re.findall(r"[\w-]+", context["expected"].replace(" or ", " "))
        fix = did_you_mean(str(value).lower(), choices)
        return f"must be {listed(choices)}, not {shown(value)}", fix
    for bound, words in _BOUNDS.items():
        if bound in context:
            return f"must be {words} {context[bound]:,.12g}, not {shown(value)}", None
    if expected := _KINDS.get(kind.partition("_")[0]):
        return f"must be {expected[0]}, not {shown(value)}", expected[1]
    return f"is not valid: {detail['msg'].removeprefix('Value error, ').rstrip('.')}", None
