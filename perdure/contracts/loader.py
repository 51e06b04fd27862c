"""Reads a contract file, and reports everything that is wrong with it at once."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from perdure.config.settings import Settings
from perdure.contracts import ready_actions
from perdure.contracts.item_rules import item_mistakes
from perdure.contracts.model import Contract, Expectation, FileCheck, ReportCheck
from perdure.contracts.placeholders import misplaced_placeholders
from perdure.contracts.rules import RuleViolation, contradictions
from perdure.core.document import YamlDocument, read_document
from perdure.core.ids import derived_id, short
from perdure.core.messages import JsonObject
from perdure.core.problems import InvalidFile, Location, Problem

__all__ = ["ContractFile", "InvalidContract", "Problem", "load"]

# These take the place of broken parts, so that the rest can still be checked. They never run.
_PLACEHOLDER_SECTIONS: JsonObject = {
    "outcome": "-",
    "budget": {"model_calls": 1},
    "verifier": {"file": "-"},
    "consumer": {"name": "-", "decides": "-"},
}
_PLACEHOLDER_ENTRIES: JsonObject = {
    "inputs": "object",
    "sources": {"file": "-"},
    "tools": "-",
    "actions": {"do": {"run": "-"}},
    "steps": {"tool": "-"},
    "verifier": {"file": "-"},
}


class InvalidContract(InvalidFile):
    """The contract is invalid. `problems` lists everything that is wrong with it."""

    def __init__(self, problems: Iterable[Problem], warnings: Iterable[Problem] = ()) -> None:
        super().__init__(problems)
        self.warnings = sorted(warnings, key=lambda warning: warning.line)


@dataclass(frozen=True)
class ContractFile:
    contract: Contract
    path: Path
    workspace: Path
    document: YamlDocument = field(repr=False)
    warnings: list[Problem] = field(default_factory=list)

    def problem(self, location: Location, cause: str, fix: str | None = None) -> Problem:
        """A problem at the line and column of `location`, a path through `contract`."""
        # A step and an HTTP call have other keys in the file than in the model.
        match location:
            case ("steps", int(index), "tool" | "arguments", *rest):
                location = (*location[:3], self.contract.steps[index].tool, *rest)
            case ("actions", str(name), str(part), "url"):
                location = (*location, getattr(self.contract.actions[name], part).method)
        return self.document.problem(location, cause, fix)


def load(
    path: str | os.PathLike[str] | YamlDocument,
    check: Callable[[ContractFile], Iterable[Problem]] | None = None,
    settings: Settings | None = None,
) -> ContractFile:
    """Loads a contract, or raises InvalidContract with its problems and those from `check`.

    `check` also sees a contract with mistakes, in which the broken parts are left out or replaced.
    What it says about those parts is dropped. Without `settings`, no user's plugin is looked at.
    """
    document = path if isinstance(path, YamlDocument) else _read(Path(path))
    _require_mapping(document)
    absolute = document.file.parent.resolve() / document.file.name
    data = document.data()
    if data.get("name") is None:
        data["name"] = _name_from(absolute.stem)
    folder = _workspace(absolute.parent, str(data.get("workspace") or "."))
    unknown = ready_actions.expand(document, data, settings, folder)
    for problem in unknown:
        _replace_broken(data, problem.location)
    contract, faults = document.attempt(Contract, data)
    faults += unknown
    problems = [*document.tree.problems, *faults]
    # Names come last, so that an entry is still there while its other faults are handled.
    locations = sorted((fault.location for fault in faults), key=lambda at: at[-1] == "[key]")
    broken = {_replace_broken(data, location) for location in locations}
    if contract is None:
        contract, _ = document.attempt(Contract, {**_PLACEHOLDER_SECTIONS, **data})
    if contract is None:
        raise InvalidContract(problems)

    steps = enumerate(contract.steps)
    broken |= {("steps", index) for index, step in steps if ("actions", step.tool) in broken}

    workspace = _workspace(absolute.parent, contract.workspace)
    loaded = ContractFile(contract, absolute, workspace, document, list(document.tree.warnings))
    further: list[Problem] = []
    for finding in (
        *contradictions(contract),
        *misplaced_placeholders(contract),
        *item_mistakes(contract),
        *_paths(loaded),
    ):
        problem = loaded.problem(finding.location, finding.cause, finding.fix)
        (loaded.warnings if finding.is_warning else further).append(problem)
    # What `Contract.dump` gives has every key, also those that are empty.
    if data.get("steps") == [] and not data.keys() >= {"version", "skills", "python"}:
        cause = "`steps` is empty, so a model would run the job."
        further.append(loaded.problem(("steps",), cause, "Add a step, or remove `steps`."))
    further += check(loaded) if check else []
    problems += [p for p in further if not {p.location[:1], p.location[:2]} & broken]
    if problems:
        sound = (w for w in loaded.warnings if not {w.location[:1], w.location[:2]} & broken)
        raise InvalidContract(problems, sound)
    return loaded


def _read(path: Path) -> YamlDocument:
    try:
        return read_document(path)
    except InvalidFile as error:
        raise InvalidContract(error.problems) from None


def _require_mapping(document: YamlDocument) -> None:
    content = document.tree.root.value
    if not content or not isinstance(content, dict):
        cause = "This is not a mapping of keys to values." if content else "The file is empty."
        fix = "A contract needs `outcome`, `budget`, `verifier` and `consumer`."
        raise InvalidContract([document.problem((), cause, fix)])


def _name_from(stem: str) -> str:
    letters = unicodedata.normalize("NFKD", stem.casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    name = "-".join(re.findall("[a-z0-9]+", plain))
    if name and len(name) <= 64 and not re.search(r"[^\W_a-z0-9]", plain):
        return name
    # Two files whose names differ only in what was dropped must not become one contract.
    return f"{name[:55].rstrip('-') or 'contract'}-{short(derived_id(ascii(plain)))}"


def _replace_broken(data: JsonObject, location: Location) -> Location:
    """Takes the broken entry or section out of `data`, and says which it was."""
    key = str(location[0])
    section = data.get(key)
    if location[2:] == ("[key]",) and isinstance(section, dict):
        section.pop(location[1], None)
        return location[:2]
    if key in _PLACEHOLDER_ENTRIES and len(location) > 1:
        by_index = isinstance(section, list) and isinstance(location[1], int)
        if by_index or (isinstance(section, dict) and location[1] in section):
            stand_in, entry = _PLACEHOLDER_ENTRIES[key], data[key][location[1]]
            # What refers to a source or a step by its name is no second mistake.
            if key in ("sources", "steps") and _has_name(entry):
                stand_in = {**stand_in, "name": entry["name"]}
            data[key][location[1]] = stand_in
            return location[:2]
    data.pop(key, None)
    return location[:1]


def _has_name(entry: object) -> bool:
    name = entry.get("name") if isinstance(entry, dict) else None
    return isinstance(name, str) and bool(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII))


def _workspace(folder: Path, stated: str) -> Path:
    try:
        return (folder / Path(stated).expanduser()).resolve()
    except (OSError, RuntimeError, ValueError):
        return folder / stated  # `_paths` goes on to report that this is no folder.


def _paths(loaded: ContractFile) -> Iterator[RuleViolation]:
    fix = "Check the path, which is relative to the contract."
    if not _is_true(loaded.workspace.is_dir):
        yield RuleViolation(("workspace",), f"There is no folder {loaded.workspace}.", fix)
    for location, name in _named_files(loaded.contract):
        if not _is_true((file := loaded.path.parent / name).is_file):
            yield RuleViolation(location, f"There is no file {file}.", fix)


def _named_files(contract: Contract) -> Iterator[tuple[Location, str]]:
    for index, name in enumerate(contract.python):
        yield ("python", index), name
    for index, check in enumerate(contract.verifier):
        match check:
            case FileCheck(schema=str(name)):
                yield ("verifier", index, "schema"), name
            case ReportCheck(report=Expectation(schema=str(name))):
                yield ("verifier", index, "report", "schema"), name


def _is_true(test: Callable[[], bool]) -> bool:
    try:
        return test()
    except OSError:
        return False
