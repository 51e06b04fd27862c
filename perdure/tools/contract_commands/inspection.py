"""Finds out whether a command can run code from a file that its author did not write.

It reads the command, and the shell and Python scripts that this names, with blocking I/O. Any
unknown program counts as able to. It recognises what authors usually write, and not code that is
hidden on purpose.
"""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from perdure.config.settings import Settings
from perdure.core import disk, python_source
from perdure.tools.contract_commands import programs
from perdure.tools.shell import path_words, scripts
from perdure.tools.shell.wrappers import unwrap
from perdure.tools.workspace import git
from perdure.tools.workspace.changes import model_files

_DEEPEST = 8
_LARGEST_SCRIPT = 1_000_000
_PYTHON = re.compile(r"python[\d.]*")
_FUNCTION = re.compile(r"^\s*(?:function\s+([\w-]+)|([\w-]+)\s*\(\))", re.MULTILINE)
_CHANGES_WHAT_RUNS = re.compile(r"\b(PATH|PYTHON(PATH|HOME)|BASH_ENV|ENV|LD_\w+|HOME|GIT_DIR)=")
_SUBSTITUTION = re.compile(r"\$\((?!\()|`|\bread\b")
_ARITHMETIC = re.compile(r"\(\([^)]*[a-zA-Z]|\[\[[^]]* -(eq|ne|lt|le|gt|ge) |\blet\b")
"""In arithmetic, bash runs a command that is in a variable's text, as in `a[$(command)]`."""
_PLACEHOLDER = re.compile(r"\{\w+(\.[\w-]+)+\}")
_SETS_ANY_VARIABLE = re.compile(r"""\b(export|declare|typeset|env)\s+(-\w+\s+)*["']?[$`]""")
_CLEARS_VARIABLES = re.compile(
    r"\benv\s+(-\w*i|--ignore-env|-\s)|(-u|unset)\b.*PYTHONPATH|-u\s*PYTHONP"
)
_LEAVES_FOLDER = re.compile(r"(~|\.\.)?/[\w.]")
_MOST_PATHS = 200
_SHEBANG = re.compile(r"#!\s*(?:\S*/env\s+(?:-S\s*)?)?(\S+)(.*)")


@dataclass
class Inspection:
    loads_code_because: str | None = None
    """Why the command can run other code, as a clause. None if it cannot."""
    programs: set[str] = field(default_factory=set)
    scripts: set[Path] = field(default_factory=set)
    """The scripts that the command runs."""
    modules: set[Path] = field(default_factory=set)
    """The files beside its Python scripts that those import."""
    own_modules: set[Path] = field(default_factory=set)
    """Those of `modules` that no model created."""
    libraries: set[str] = field(default_factory=set)
    """The other modules that the scripts import."""
    drops_python_guard: bool = False
    """Whether the command starts Python in a way that ignores or replaces PYTHONPATH."""
    arguments: set[Path] = field(default_factory=set)
    """The existing paths that the command passes to programs which can load code."""
    folders: set[Path] = field(default_factory=set)
    """Where the command could find code: the workspace, and the folders that it names."""
    texts: list[str] = field(default_factory=list)
    """The text of the command and of its scripts."""


def inspect(
    command: str | Sequence[str], workspace: Path, search_path: str, settings: Settings
) -> Inspection:
    """Inspects a command, which is a shell script or an argument list."""
    inspector = _Inspector(workspace, search_path, settings)
    if isinstance(command, str):
        inspector.shell_script(command, 0)
    else:
        inspector.found.texts.append(" ".join(command))
        inspector.command(list(command), 0)
    return inspector.finish()


def path_outside(search_path: str, workspace: Path) -> str:
    """Returns PATH without the entries that could lead to a file in the workspace."""
    entries = map(Path, search_path.split(os.pathsep))
    kept = (each for each in entries if each.is_absolute() and not _is_inside(each, workspace))
    return os.pathsep.join(map(str, kept))


def _is_inside(path: Path, workspace: Path) -> bool:
    return path.is_relative_to(workspace) or disk.real(path).is_relative_to(disk.real(workspace))


def _placeholder_as_program(script: str) -> str | None:
    """A shell's parser takes the braces for a group of commands, so they are left out here."""
    named = {found[0][1:-1]: found[0] for found in _PLACEHOLDER.finditer(script)}
    plain = _PLACEHOLDER.sub(lambda found: found[0][1:-1], script)
    commands = scripts.simple_commands(plain) if named else ()
    return next((named[words[0]] for words in commands if words[0] in named), None)


class _Inspector:
    def __init__(self, workspace: Path, search_path: str, settings: Settings) -> None:
        self._workspace, self._search_path, self._settings = workspace, search_path, settings
        self._current = [workspace]
        """Every folder that a `cd` enters, since subshells and branches hide which one applies."""
        self._functions: set[str] = set()
        self._runs_python = False
        self.found = Inspection(folders={workspace})

    def finish(self) -> Inspection:
        found = self.found
        if self._runs_python and any(map(_CLEARS_VARIABLES.search, found.texts)):
            self._note_python_options(["-E"])
        if found.loads_code_because:
            # Folders can also be named in the text, as in `sys.path.insert(0, "../lib")` or
            # `PYTHONPATH=~/lib`.
            words = (word.lstrip("-+@") for word in path_words.plain("\n".join(found.texts)))
            paths = [*filter(_LEAVES_FOLDER.match, words)][:_MOST_PATHS]
            named = found.arguments | self._existing(paths)
            found.folders |= {
                path for path in named if path.is_dir() and not self._is_too_broad(path)
            }
            found.folders |= {path.parent for path in named if self._is_models(path)}
        return found

    def _is_too_broad(self, folder: Path) -> bool:
        """Whether a folder holds the user's home, or is the temporary folder.

        A command names such a folder to back it up or measure it, and a model has always written
        somewhere in it.
        """
        home = disk.real(git.user_home(self._settings.environ))
        return home.is_relative_to(disk.real(folder)) or folder == Path(tempfile.gettempdir())

    def _is_models(self, path: Path) -> bool:
        return model_files.has_written(self._settings, path)

    def shell_script(self, text: str, depth: int) -> None:
        self.found.texts.append(text)
        self._functions |= {"".join(names) for names in _FUNCTION.findall(text)}
        if variable := _CHANGES_WHAT_RUNS.search(text):
            self._note_loading(f"it sets {variable[1]}")
        if _SETS_ANY_VARIABLE.search(text):
            self._note_loading("it sets variables whose names it reads from elsewhere")
        if _SUBSTITUTION.search(text) and _ARITHMETIC.search(_PLACEHOLDER.sub("", text)):
            self._note_loading("the shell's arithmetic runs code in the text that it is given")
        for name in programs.RUN_THEIR_INPUT:
            if re.search(rf"\|\s*{name}\b|\b{name}\b[^|;\n<]*<(?!<)", text):
                self._note_loading(f"`{name}` runs what it is given")
        if placeholder := _placeholder_as_program(text):
            self._note_loading(f"`{placeholder}` may load code from the workspace")
        for words in scripts.simple_commands(text):
            self.command(words, depth + 1)

    def command(self, words: list[str], depth: int) -> None:
        if depth > _DEEPEST:
            return self._note_loading("its scripts are nested too deeply to read")
        if not words:
            return None
        program, *arguments = words
        name, inner = program.rpartition("/")[2], unwrap(words)
        self.found.programs.add(name)
        if program in ("cd", "pushd") and arguments:
            self._enter(arguments[-1])
        elif program in (".", "source") and arguments:
            self._script(arguments[0], self.shell_script, depth)
        elif program not in programs.BUILT_INS | self._functions:
            self._program(program, arguments, depth, has_inline_script=bool(inner.scripts))
        for span in inner.commands:
            self.command(words[span], depth + 1)
        for script in inner.scripts:
            self.shell_script(script, depth + 1)
        return None

    def _program(
        self, program: str, arguments: list[str], depth: int, *, has_inline_script: bool
    ) -> None:
        name = program.rpartition("/")[2]
        if _PYTHON.fullmatch(name):
            self._python_command(program, arguments, depth)
        elif not (name in programs.SHELLS or self._loads_no_code(name, arguments)):
            self.found.arguments |= self._existing(arguments)
            self._script(self._find(program) or program, None, depth)
        else:
            # A bare name is looked for outside the workspace only: see `path_outside`.
            outside = path_outside(self._search_path, self._workspace)
            self._require_installed(shutil.which(program, path=outside) or program)
            if name in programs.SHELLS and not has_inline_script:
                operands = scripts.split_options(arguments, "-o -O")[1]
                self._script("".join(operands[:1]), self.shell_script, depth)

    def _loads_no_code(self, name: str, arguments: list[str]) -> bool:
        uses_git = name in ("git", "gh", "glab")
        # Git treats any folder with a HEAD file as a repository, and obeys the config beside it.
        if uses_git and any((folder / "HEAD").is_file() for folder in self._current):
            return False
        has_hooks = uses_git and any(map(self._has_git_hooks, self._current))
        return name in programs.NEED_PRIVILEGES or programs.loads_no_code(
            name, arguments, has_git_hooks=has_hooks
        )

    def _has_git_hooks(self, folder: Path) -> bool:
        for tree in git.work_trees(folder)[:1]:
            hooks = git.common_dir(git.git_dir(tree)) / "hooks"
            is_set = "core.hookspath" in git.configuration(self._settings.environ, tree).values
            return is_set or any(each.suffix != ".sample" for each in hooks.glob("*"))
        return False

    def _python_command(self, program: str, arguments: list[str], depth: int) -> None:
        self._require_installed(program)
        options, operands = scripts.split_options(arguments, "-W -X")
        self._note_python_options(options)
        if "-c" in options and operands:
            self._python(operands[0], depth, self._workspace)
        elif "-m" in options:
            self.found.arguments |= self._existing(arguments)
            self._note_loading(
                f"`{program} -m {''.join(operands[:1])}` loads code from the workspace"
            )
        else:
            self._script("".join(operands[:1]), self._python, depth)

    def _note_python_options(self, options: Collection[str]) -> None:
        self._runs_python = True
        # With -I, Python does not look in the script's folder at all.
        if "-I" not in options and ("-E" in options or "-S" in options):
            self.found.drops_python_guard = True
            self._note_loading("Python would import any file beside the script")

    def _python(self, text: str, depth: int, folder: Path | None = None) -> None:
        self.found.texts.append(text)
        if _PLACEHOLDER.fullmatch(text.strip()):
            return self._note_loading(f"`{text}` may load code from the workspace")
        try:
            tree = python_source.parse(text)
        except (SyntaxError, ValueError, RecursionError):
            return self._note_loading("its Python code cannot be read")
        if name := programs.way_to_run_code(tree):
            self._note_loading(f"its Python code uses `{name}`")
        beside = {folder} if folder else {each.parent for each in self.found.scripts}
        for name in sorted(programs.imports(tree)):
            forms = (
                each / form for each in beside for form in (f"{name}.py", f"{name}/__init__.py")
            )
            files = set() if name in sys.stdlib_module_names else set(filter(Path.is_file, forms))
            # A file that a model created is not the module or library that the author meant.
            own = {each for each in files if not model_files.has_created(self._settings, each)}
            self.found.own_modules |= own
            if not (own or programs.is_harmless_module(name)):
                self._note_loading(f"its Python code imports `{name}`")
                self.found.modules |= files
            if not own:
                self.found.libraries.add(name)
            for file in own - self.found.modules:
                self.found.modules.add(file)
                if file.name == "__init__.py":
                    self._note_loading(f"its Python code imports the package `{name}`")
                self._python(self._text_of(file), depth + 1, file.parent)
        return None

    def _script(self, word: str, read: Callable[[str, int], None] | None, depth: int) -> None:
        """Inspects a script file with `read`.

        If that is None, its #! line decides how it is read.
        """
        paths = (scripts.path_of(word, folder) for folder in self._current)
        files = [path for path in paths if os.path.isfile(path)] if read or "/" in word else []  # noqa: PTH113
        if not files:
            self._note_loading(f"`{word or 'its interpreter'}` may load code from the workspace")
        for file in files:
            if file not in self.found.scripts:
                text = self._text_of(file)
                if reader := read or self._reader_of(text):
                    self.found.scripts.add(file)
                    self.found.folders.add(file.parent)
                    self.found.drops_python_guard |= "PYTHONPATH=" in text
                    reader(text, depth + 1)
                else:
                    self._note_loading(f"`{file.name}` may load code from the workspace")

    def _reader_of(self, text: str) -> Callable[[str, int], None] | None:
        interpreter, options = found.groups() if (found := _SHEBANG.match(text)) else ("", "")
        name = interpreter.rpartition("/")[2]
        if _PYTHON.fullmatch(name):
            self._require_installed(interpreter)
            self._note_python_options(scripts.split_options(options.split(), "-W -X")[0])
            return self._python
        return self.shell_script if name in programs.SHELLS else None

    def _text_of(self, file: Path) -> str:
        if self._is_models(file):
            self._note_loading(f"a model has written {file.name}")
        data = disk.peek(file, _LARGEST_SCRIPT)
        if not data and file.stat().st_size:
            self._note_loading(f"`{file.name}` may load code from the workspace")
        return data.decode("utf-8-sig", errors="replace")

    def _require_installed(self, program: str) -> None:
        if "/" not in (found := self._find(program) or program):
            return
        path = scripts.path_of(found, self._workspace)
        if _is_inside(path, self._workspace) or self._is_models(path):
            self._note_loading(f"a model could replace {found}")

    def _find(self, program: str) -> str | None:
        return None if "/" in program else shutil.which(program, path=self._search_path)

    def _enter(self, word: str) -> None:
        entered = {scripts.path_of(word, folder) for folder in self._current}
        self._current += sorted(filter(os.path.isdir, entered - {*self._current}))
        self.found.folders.update(self._current)

    def _existing(self, words: list[str]) -> set[Path]:
        paths = (scripts.path_of(word.rpartition("=")[2], self._workspace) for word in words)
        return set(filter(os.path.exists, paths))

    def _note_loading(self, why: str) -> None:
        self.found.loads_code_because = self.found.loads_code_because or why
