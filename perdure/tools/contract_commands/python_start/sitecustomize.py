"""Keeps a new file in the workspace from taking the place of a module that a command imports.

Python runs this at its start, because its folder is PYTHONPATH. The command's own PYTHONPATH comes
as PERDURE_PYTHONPATH, since Python would import from it before it gets here. That Python is the
user's, so this needs only version 3.7, and imports nothing of Perdure's.
"""

# Importing pathlib would slow every start.
# ruff: noqa: PTH112, PTH118, PTH120

import os
import sys
from importlib import import_module, machinery
from opcode import opmap
from types import CodeType, FrameType, ModuleType


def _paths(variable: str) -> "list[str]":
    return [os.path.realpath(p) for p in os.environ.get(variable, "").split(os.pathsep) if p]


_FOLDERS = tuple(os.path.join(each, "") for each in _paths("PERDURE_MODEL_FOLDERS"))
_SCRIPTS = _paths("PERDURE_SCRIPTS")
_MODULES = _paths("PERDURE_MODULES")
"""The author's own modules, which the scripts import."""
_ONLY_MODULES = "PERDURE_ONLY_MODULES" in os.environ
"""Whether only those modules may be imported from a model's folders.

This is set for a command that has its owner's rights.
"""
_INSTALLED = {os.path.realpath(each) for each in sys.path}
_PYTHONS_OWN = os.path.dirname(os.path.realpath(os.__file__)) + os.sep


def _is_models(path: str) -> bool:
    path = os.path.realpath(path) + os.sep
    is_installed = any(part in path for part in ("/site-packages/", "/dist-packages/"))
    return path.startswith(_FOLDERS) and not (is_installed or path.startswith(_PYTHONS_OWN))


class _SourceLoader(machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Compiles the source, and never uses `__pycache__`, which could hold other code."""
        return self.source_to_code(self.get_data(self.path), self.path)


class _Finder(machinery.FileFinder):
    def find_spec(
        self, fullname: str, target: "ModuleType | None" = None
    ) -> "machinery.ModuleSpec | None":
        if (file := os.path.realpath(f"{self.path}/{fullname}.py")) in _MODULES:
            spec = machinery.ModuleSpec(fullname, _SourceLoader(fullname, file), origin=file)
            spec.has_location = True
            return spec
        if _ONLY_MODULES:
            return None
        found = super().find_spec(fullname, target)
        if found is None or "." in fullname or os.path.realpath(found.origin or "") in _MODULES:
            return found
        return found if self._is_meant(fullname) else None

    def _is_meant(self, name: str) -> bool:
        """Whether the importer wants a module of the project's, and not a library."""
        if name == __name__:
            return False
        importer = _importer()
        file, module = importer.f_code.co_filename, importer.f_globals.get("__name__")
        is_authors = module in ("__main__", "runpy") or os.path.realpath(file) in _SCRIPTS
        if is_authors:
            elsewhere = [each for each in sys.path if not _is_models(each)]
            return machinery.PathFinder.find_spec(name, elsewhere) is None
        if not file.startswith("<") and _is_models(file):
            return True
        # An `import` statement in a library may be for an optional dependency, and must not find
        # the project's file. A test runner imports by calling a function.
        is_statement = importer.f_code.co_code[importer.f_lasti] == opmap["IMPORT_NAME"]
        is_installed = os.path.realpath(self.path) in _INSTALLED
        is_frozen = file.startswith("<frozen")
        return is_installed or not is_statement or (file.startswith("<") and not is_frozen)


def _importer() -> FrameType:
    frame = sys._getframe(2)
    while frame.f_back and (
        frame.f_code.co_name == "find_spec"
        or frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib"))
    ):
        frame = frame.f_back
    return frame


def _find_in(path: str) -> _Finder:
    if not (_is_models(path) and os.path.isdir(path or ".")):
        raise ImportError
    return _Finder(
        path,
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )


sys.path_hooks.insert(0, _find_in)
sys.path_importer_cache.clear()
_HERE = os.path.realpath(os.path.dirname(__file__))
_given = (*_paths("PERDURE_PYTHONPATH"), *sys.path)
sys.path[:] = [each for each in _given if os.path.realpath(each) != _HERE]

# This file shadows any `sitecustomize` of the installation, so that one is imported too.
_this = sys.modules.pop(__name__)
try:
    import_module(__name__)
except ImportError:
    sys.modules[__name__] = _this
