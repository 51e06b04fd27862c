"""Plugins in a folder. They run from the very bytes that were hashed, and never from a `.pyc`."""

import hashlib
import importlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from perdure.core.errors import UsageError
from perdure.core.ids import derived_id

MOST_FILES = 500
MOST_BYTES = 10_000_000


@dataclass(frozen=True)
class FolderPlugin:
    """`NAME.py`, or a folder `NAME` with an `__init__.py`."""

    path: Path

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(".py")

    @property
    def where(self) -> str:
        return str(self.path)

    @cached_property
    def files(self) -> dict[Path, bytes]:
        """The content of each of its files.

        Raises UsageError if they are unreadable or too large.
        """
        files: dict[Path, bytes] = {}
        bytes_left = MOST_BYTES
        try:
            for path in _files_of(self.path):
                with path.open("rb") as file:
                    files[path] = file.read(min(bytes_left, path.stat().st_size) + 1)
                bytes_left -= len(files[path])
                if bytes_left < 0 or len(files) > MOST_FILES:
                    cause = f"It has over {MOST_FILES} files or {MOST_BYTES // 10**6} MB."
                    raise UsageError(cause, "Install it as a package.")
        except OSError as error:
            raise UsageError(f"{error.filename} cannot be read: {error.strerror}.") from None
        return files

    def version(self) -> str:
        digest = hashlib.sha256()
        for path, data in sorted(self.files.items()):
            name = os.fsencode(path.relative_to(self.path.parent))
            digest.update(name + b"\0" + hashlib.sha256(data).digest())
        return digest.hexdigest()

    def load(self) -> ModuleType:
        top = f"perdure_plugin_{derived_id(ascii(self.path), self.version())[:16]}"
        for path, data in self.files.items():
            if path.suffix == ".py":
                parts = (top, *path.relative_to(self.path).parts)
                name = ".".join(parts).removesuffix(".py").removesuffix(".__init__")
                _importer.sources[name] = path, data
                for depth in range(1, len(parts)):  # A folder needs no `__init__.py`.
                    folder = self.path.joinpath(*parts[1:depth], "__init__.py")
                    _importer.sources.setdefault(".".join(parts[:depth]), (folder, b""))
        if _importer not in sys.meta_path:
            sys.meta_path.insert(0, _importer)
        return importlib.import_module(top)


def plugins_in(folder: Path) -> list[FolderPlugin]:
    try:
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "_")))
    except OSError:
        return []
    return [
        FolderPlugin(p) for p in paths if p.suffix == ".py" or os.access(p / "__init__.py", os.F_OK)
    ]


def _files_of(plugin: Path) -> Iterator[Path]:
    if plugin.is_file():
        yield plugin
    elif not plugin.is_dir():
        raise UsageError("It is neither a file nor a folder.", "If it is a link, fix that.")
    for folder, folders, names in os.walk(plugin):
        folders[:] = [n for n in folders if n != "__pycache__" and not n.startswith(".")]
        paths = (Path(folder, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, paths)


class _Importer:
    """Imports plugins from their hashed bytes.

    Its packages have no search path, so a file that is added later cannot be imported.
    """

    def __init__(self) -> None:
        self.sources: dict[str, tuple[Path, bytes]] = {}

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name not in self.sources:
            return None
        path = self.sources[name][0]
        is_package = path.name == "__init__.py"
        spec = ModuleSpec(name, self, origin=str(path), is_package=is_package)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path, data = self.sources[module.__name__]
        exec(compile(data, path, "exec", dont_inherit=True), vars(module))


_importer = _Importer()
