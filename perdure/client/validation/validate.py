"""Checks many contracts at once, and finds those in a folder."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from perdure.client.validation import preflight
from perdure.config.settings import Settings
from perdure.contracts.loader import InvalidContract
from perdure.core.charsets import NotText, UnknownEncoding
from perdure.core.document import parse_document
from perdure.core.ids import OWNER
from perdure.core.problems import InvalidFile, Problem
from perdure.core.text import LARGEST_FILE, decode
from perdure.tools.workspace.contract_files import is_yaml

_CONTRACT_KEYS = ("outcome", "verifier")
_CONTRACT_LINE = re.compile(rf"""^["']?({"|".join(_CONTRACT_KEYS)})["']?\s*:""", re.MULTILINE)
_PACKAGE_FOLDERS = ("node_modules", "site-packages")


@dataclass(frozen=True)
class Validation:
    file: Path
    valid: bool
    name: str | None = None
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)


def validate(paths: Iterable[Path], settings: Settings, principal: str = OWNER) -> list[Validation]:
    """A file that is named must be a contract. In a folder, other YAML is passed over."""
    found: dict[str, Validation] = {}
    for path in paths:
        files = list(contracts_in(path)) if os.path.isdir(path) else [path]  # noqa: PTH112
        if not files:
            fix = "A contract is a .yaml file with an `outcome`. `perdure init` writes one."
            problem = Problem(path, 1, 1, "This folder holds no contract.", fix)
            found[str(path.absolute())] = Validation(path, valid=False, problems=[problem])
        for file in files:
            if (key := str(file.absolute())) not in found:
                found[key] = _validate(file, settings, principal)
    return list(found.values())


def contracts_in(folder: Path) -> Iterator[Path]:
    """The contracts in a folder at any depth, except hidden ones and those in packages."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(
            f for f in folders if not f.startswith(".") and f not in _PACKAGE_FOLDERS
        )
        for name in sorted(names):
            path = Path(parent, name)
            if is_yaml(name) and not name.startswith(".") and _may_be_a_contract(path):
                yield path


def _validate(file: Path, settings: Settings, principal: str) -> Validation:
    try:
        checked = preflight.check(file, settings, principal=principal, to_run=False)
    except InvalidContract as error:
        return Validation(file, valid=False, problems=error.problems, warnings=error.warnings)
    return Validation(file, valid=True, name=checked.contract.name, warnings=checked.warnings)


def _may_be_a_contract(path: Path) -> bool:
    """A broken contract must be reported, so only what is plainly something else is left out."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            text = decode(file.read(LARGEST_FILE))
    except NotText:
        return False
    except (OSError, UnknownEncoding):
        return True
    if _CONTRACT_LINE.search(text):
        return True
    if not any(key in text for key in _CONTRACT_KEYS):
        return False
    try:
        top = parse_document(text, path).tree.root.value
    except InvalidFile:
        return all(key in text for key in _CONTRACT_KEYS)
    return isinstance(top, dict) and any(key in top for key in _CONTRACT_KEYS)
