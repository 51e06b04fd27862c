"""Changes one setting. The result is checked first, and the file is replaced in one step."""

import difflib
import io
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock
from ruamel.yaml import YAML

from perdure.config import checks
from perdure.config.env_file import parse_env, with_variable
from perdure.config.schema import Config
from perdure.config.setting_names import KeyPath, is_variable, key_path
from perdure.config.settings import Settings
from perdure.core.document import parse_document
from perdure.core.errors import PerdureError, UsageError
from perdure.core.problems import InvalidFile
from perdure.core.text import LARGEST_FILE, write_text

_TWO_PRICES = re.compile(r"\s*(\$?[0-9.]+)\s*,\s*(\$?[0-9.]+)\s*")


def set_value(settings: Settings, key: str, text: str) -> Path:
    """Sets a value, and returns the file that holds it. After a UsageError nothing has changed."""
    if not text.strip():
        raise UsageError("The value is empty.", f"To remove it: `perdure config unset {key}`.")
    if re.search("[\0\ud800-\udfff]", text):
        raise UsageError("The value is not text.", "Encode binary data, with base64 for example.")
    if not is_variable(key):
        path = key_path(key)
        value = checks.key_value(settings, path, _read_value(path, text))
        change = partial(_with_key, settings.config_file, path, value)
        _rewrite(settings, settings.config_file, change)
        return settings.config_file
    return set_variable(settings, key, checks.variable_value(settings, key, text))


def set_variable(settings: Settings, name: str, text: str) -> Path:
    _rewrite(settings, settings.env_file, partial(_with_variable, settings.env_file, name, text))
    return settings.env_file


def unset_value(settings: Settings, key: str) -> Path | None:
    """Returns the file that held the setting, if one did."""
    if is_variable(key) or key in settings.dotenv():
        file, change = settings.env_file, partial(_with_variable, settings.env_file, key, None)
    else:
        file = settings.config_file
        change = partial(_with_key, file, key_path(key), None)
    return file if _rewrite(settings, file, change) else None


def _rewrite(settings: Settings, file: Path, change: Callable[[str], str]) -> bool:
    try:
        with FileLock(settings.folder() / "settings.lock"):
            old = settings.text_of(file)
            new = change(old)
            if len(new.encode()) > LARGEST_FILE:
                raise UsageError(f"{file} would pass its limit of 1 MB.", "Use a shorter value.")
            if changed := new.rstrip("\n") != old.rstrip("\n"):
                write_text(file, new)
            return changed
    except OSError as error:
        cause = f"{file} cannot be written: {error.strerror}."
        raise PerdureError(cause, "Check its permissions and the free disk space.") from None


def _with_variable(file: Path, name: str, value: str | None, old: str) -> str:
    parse_env(old, file)  # An unclosed quote above would swallow the new line.
    return with_variable(old, name, value)


def _read_value(path: KeyPath, text: str) -> Any:
    if path[-1] == "price" and (pair := _TWO_PRICES.fullmatch(text)):
        text = f"{{input: {pair[1]}, output: {pair[2]}}}"
    try:
        return text.strip() if path == ("model",) else parse_document(text, Path()).data()
    except InvalidFile as error:
        raise UsageError(error.problems[0].cause, error.problems[0].fix) from None


def _with_key(file: Path, path: KeyPath, value: Any, old: str) -> str:
    document = parse_document(old, file)
    before = document.data() or {}
    if document.tree.problems or not isinstance(before, dict):
        document.validate(Config)
    wanted = _put(document.data(), path, value)
    if wanted == before:
        return old

    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 4096
    stream = io.StringIO()
    if edited := _put(next((d for d in yaml.load_all(old) if d), None), path, value):
        yaml.dump(edited, stream)
    new = _with_comments_of(old, stream.getvalue())
    result = parse_document(new, file)
    if (result.data() or {}) != wanted:
        cause = f"An anchor in {file} shares this value with another setting."
        raise UsageError(cause, "Edit the file by hand.")

    # Mistakes that were there before do not count, or the command could not fix one of two.
    known = {problem.cause for problem in document.attempt(Config, before)[1]}
    for problem in result.attempt(Config, wanted)[1]:
        if problem.cause not in known:
            fix = problem.fix
            if "price" in problem.location and problem.cause.endswith("is required."):
                fix = f"Give both prices at once: `perdure config set {'.'.join(path[:3])} 3,15`."
            raise UsageError(problem.cause, fix)
    return new


def _put(mapping: Any, path: KeyPath, value: Any) -> Any:
    """Sets the value in place, or removes it for None, along with mappings that this empties."""
    mapping = mapping if isinstance(mapping, dict) else {}
    key = path[0]
    item = (_put(mapping.get(key), path[1:], value) or None) if path[1:] else value
    if item is not None:
        mapping[key] = item
    elif key in mapping:
        del mapping[key]
    return mapping


def _with_comments_of(old: str, new: str) -> str:
    """Restores comments that ruamel.yaml drops: below a removed key, or in a file with no keys."""
    before, after = old.splitlines(), new.splitlines()
    lines = []
    for _, i, j, k, m in difflib.SequenceMatcher(None, before, after).get_opcodes():
        lines += [c for c in before[i:j] if c.lstrip().startswith("#") and c not in after]
        lines += after[k:m]
    return "".join(f"{line}\n" for line in lines)
