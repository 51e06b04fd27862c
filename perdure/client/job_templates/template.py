"""A template's file: a header with its questions, a line `---`, and a contract."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from perdure import plugins
from perdure.client.job_templates.questions import Answer, Question
from perdure.config.settings import Settings
from perdure.contracts.values import VariableName
from perdure.core.document import parse_document, read_located
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.fields import Many, Section, Words
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue, listed, shown
from perdure.registry.built_in import built_in


class Header(Section):
    summary: Words
    programs: Many[str] = ()
    """Those that it runs, besides the shell and the POSIX utilities."""
    questions: dict[VariableName, Question] = Field(default_factory=dict)
    secrets: dict[VariableName, str] = Field(default_factory=dict)
    """For each secret that the contract uses, how to get it."""


@dataclass(frozen=True)
class JobTemplate:
    name: str
    header: Header
    text: str
    """The contract, with no answer in it yet."""
    fields: JsonObject

    @property
    def uses_model(self) -> bool:
        checks = self.entries("verifier")
        return not self.fields.get("steps") or any("judge" in check for check in checks)

    @property
    def tools(self) -> list[str]:
        """Those that it lists, and those that its steps call."""
        stated = self.fields.get("tools") or []
        steps = (tool for step in self.entries("steps") for tool in step if tool != "finish")
        return [*map(str, stated if isinstance(stated, list) else [stated]), *steps]

    def entries(self, section: str) -> list[JsonObject]:
        stated = self.fields.get(section) or []
        entries = stated if isinstance(stated, list) else [stated]
        return [each for each in entries if isinstance(each, dict)]

    def unanswered(self, given: Collection[str]) -> str:
        """A sentence that names the questions with no answer and no default. Empty if none."""
        questions = self.header.questions.items()
        lacking = [f"`{n}` ({q.ask})" for n, q in questions if n not in given and q.default is None]
        return f"`{self.name}` needs {', '.join(lacking)}." if lacking else ""

    def answers(self, typed: Mapping[str, str], folder: Path) -> dict[str, Answer]:
        """Checks these answers, and no others. Raises UsageError."""
        questions, answers = self.header.questions, {}
        for name, text in typed.items():
            if name not in questions:
                known = f"It takes {listed(questions, 'and')}." if questions else "It takes none."
                cause = f"`{self.name}` has no input {shown(name)}."
                raise UsageError(cause, did_you_mean(name, questions) or known)
            try:
                answers[name] = questions[name].read(text, folder)
            except BadValue as error:
                cause = f"The input `{name}` ({questions[name].ask}): {error.cause}"
                raise UsageError(cause, error.fix) from None
        return answers


def all_templates(settings: Settings) -> tuple[list[JobTemplate], list[UsageError]]:
    """The templates that can be read, and what is wrong with the others."""
    found, errors = [], []
    for name, file in _files(settings).items():
        try:
            found.append(_read(name, file))
        except UsageError as error:
            errors.append(error)
    return found, errors


def find_template(settings: Settings, name: str) -> JobTemplate:
    if name not in (files := _files(settings)):
        fix = did_you_mean(name, files) or f"There are {listed(files, 'and')}."
        raise UsageError(f"There is no template {shown(name)}.", fix)
    return _read(name, files[name])


def _files(settings: Settings) -> dict[str, Path]:
    return {**built_in("job template"), **plugins.provided(settings, "job template")}


def _read(name: str, file: Path) -> JobTemplate:
    head, _, text = read_located(file).partition("\n---\n")
    header = parse_document(head, file).validate(Header)
    # The blank lines keep the line numbers of an error right.
    fields = parse_document("\n" * (head.count("\n") + 2) + text, file).data()
    if not isinstance(fields, dict):
        raise UsageError(f"{file} has no contract.", "Put it after the header and a line `---`.")
    return JobTemplate(name, header, text, fields)
