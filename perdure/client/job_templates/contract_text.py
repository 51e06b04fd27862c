"""Puts answers into a template's contract. An answer is always one YAML value, and never code."""

import io
import re
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError

from perdure.client.job_templates.questions import Answer
from perdure.client.job_templates.template import JobTemplate
from perdure.contracts.model import Budget
from perdure.core.errors import UsageError
from perdure.core.yaml_writer import dump_yaml, round_trip_yaml, styled, yaml_comment

_ANSWER = re.compile(r"\{answer\.(\w+)\}")


def document_of(
    template: JobTemplate, answers: Mapping[str, Answer], author: str, *, priced: bool
) -> Any:
    """The contract as a mapping that keeps its comments, for `text_of`. Raises UsageError."""
    try:
        document = round_trip_yaml().load(template.text)
        _fill(document, answers)
    except (YAMLError, KeyError) as error:
        raise UsageError(f"The template `{template.name}` is broken: {error}") from None
    document.setdefault("trigger", {})
    if document.get("consumer", {}).get("name") == "me":  # Somebody else may have that name.
        document["consumer"]["name"] = styled(str(author))
    if template.uses_model and not priced:
        _cap_tokens_only(document.get("budget", {}))
    return document


def text_of(
    template: JobTemplate, answers: Mapping[str, Answer], document: Any, **first: object
) -> str:
    """The file's text. It starts with the fields `first`, and an input's answer is its default."""
    inputs = {
        name: {"description": question.ask, "default": answers[name]}
        for name, question in template.header.questions.items()
        if f"{{input.{name}}}" in template.text
    }
    round_trip_yaml().dump(document, body := io.StringIO())
    opening = (dump_yaml(first) if first else "") + yaml_comment(template.header.summary)
    parts = opening, dump_yaml({"inputs": inputs}) if inputs else "", body.getvalue()
    return "\n".join(filter(None, parts))


def _fill(node: Any, answers: Mapping[str, Answer]) -> None:
    """Replaces each value that is `{answer.NAME}`. An empty answer removes its key."""
    if isinstance(node, list):
        for index, entry in reversed(list(enumerate(node))):
            for copy in reversed(_copies(entry, answers)):
                node.insert(index, copy)
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else reversed(range(len(node))):
            if (answer := _answer_for(node[key], answers)) is None:
                _fill(node[key], answers)
            elif answer == "":
                del node[key]
            else:
                node[key] = styled(answer)


def _copies(entry: Any, answers: Mapping[str, Answer]) -> list[Any]:
    """A source whose address is a list of URLs keeps the last. Returns a source for each other."""
    for key in entry.keys() & {"feed", "url"} if isinstance(entry, dict) else ():
        if isinstance(urls := _answer_for(entry[key], answers), list):
            if len(urls) > 1:  # One that is down is then named in the report.
                entry["required"] = False
            entry[key] = styled(urls[-1])
            copies = [CommentedMap({**deepcopy(entry), key: styled(url)}) for url in urls[:-1]]
            for copy in copies:
                copy.fa.set_flow_style()
            return copies
    return []


def _answer_for(value: Any, answers: Mapping[str, Answer]) -> Answer | None:
    found = _ANSWER.fullmatch(value) if isinstance(value, str) else None
    return answers[found[1]] if found else None


def _cap_tokens_only(budget: Any) -> None:
    """A cap in dollars needs a price. Without one, a period allows as many full runs as before."""
    try:
        caps = Budget.model_validate(budget)
    except ValueError:
        return  # It is reported with its line when the contract is checked.
    if caps.usd and caps.tokens:
        del budget["usd"]
        for period in ("per_day", "per_month"):
            if (cap := getattr(caps, period)) and cap.usd:
                budget[period] = {"tokens": cap.tokens or round(cap.usd / caps.usd) * caps.tokens}
