"""Loads a contract's `python` files, which may print, exit or fail as they are imported."""

import hashlib
import os
import sys
import threading
from pathlib import Path
from types import ModuleType

from perdure.core.errors import UsageError
from perdure.core.text import read_text
from perdure.core.user_code import explain_error, output_to_stderr
from perdure.tools.python.decorator import Function
from perdure.tools.python.tool import FunctionTool

_loading = threading.RLock()


def tools_in(path: Path) -> list[FunctionTool]:
    """Returns the file's `@perdure.tool` functions, imported ones too. Raises UsageError."""
    found = vars(_load(path.resolve())).values()
    functions = dict.fromkeys(value for value in found if isinstance(value, Function))
    if not functions:
        raise UsageError("It has no tools.", "Put `@perdure.tool` above a function.")
    return [FunctionTool(function) for function in functions]


def _load(path: Path) -> ModuleType:
    """Imports a file, once for each version.

    Files of the same name in two folders are two modules.
    """
    source = read_text(path)
    digest = hashlib.sha256(os.fsencode(path) + b"\0" + source.encode()).hexdigest()
    name = f"perdure_tools_{digest[:16]}"
    with _loading:
        if name in sys.modules:
            return sys.modules[name]
        # Dataclasses and pydantic look for the module in `sys.modules` while it is being run.
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            with output_to_stderr():
                exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException as error:
            del sys.modules[name]
            if isinstance(error, KeyboardInterrupt):
                raise
            cause = f"It cannot be imported: {explain_error(error, path).rstrip('.')[:1000]}."
            raise UsageError(cause, _remedy(error, path)) from None
        return module


def _remedy(error: BaseException, path: Path) -> str | None:
    if isinstance(error, SystemExit):
        return 'Put what it does as a script under `if __name__ == "__main__":`.'
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return None
    if (path.parent / f"{error.name}.py").exists() or (path.parent / error.name).is_dir():
        return "A file cannot import its neighbours. Move that code in, or install it as a package."
    return f"Install it for the Python that runs Perdure, {sys.executable}."
