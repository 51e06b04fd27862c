"""What the text of a command says about its use of the network.

These are the only lists of programs by that use. They recognise what people and models write by
habit, and are no boundary: the sandbox is.
"""

import re
import shlex
from collections.abc import Iterator

from perdure.tools.shell import parser

INSTALLERS = {
    "pip": r"(python[\d.]* -m )?pip[\d.]* (-\S+ )*(install|download|wheel)",
    "uv": r"uvx|uv (add|sync|lock|(pip|tool) (install|compile|sync))",
    "npm": r"p?npm (i|install|add|ci|update|create)|yarn (add|install)",
    "go": r"go (get|install|mod (download|tidy))",
    "cargo": r"cargo (add|fetch|install|update)",
}

_DOWNLOADERS = {
    "curl": re.compile(r"-[sSLfiIv]+|--(silent|show-error|location|fail|compressed)"),
    "wget": re.compile(r"-q|-q?O-|--quiet"),
}
"""Download programs, each with the options that add nothing to what it sends."""
_CLIENTS = (
    *_DOWNLOADERS,
    "gh",
    "glab",
    "lynx",
    "w3m",
    "ssh",
    "scp",
    "nc",
    "ncat",
    "socat",
    "telnet",
)
_CLIENT = re.compile(rf"(?<![\w./-])(?:/\S*/)?(?:{'|'.join(_CLIENTS)})(?![\w.-])")
_PYTHON_CLIENT = re.compile(
    r"\b(urlopen|urlretrieve|http\.client|(requests|httpx)\.(get|post|put|head|request))\b"
)
_GIT_TRANSFER = re.compile(r"git (-\S+ )*(clone|ls-remote|fetch|pull|push)( |$)")
_GIT_OR_VENV = re.compile(r"git |python[\d.]* -m venv |uv venv( |$)")

_CANNOT_CONNECT = {"cat", "echo", "grep", "head", "jq", "ls", "pwd", "tail", "wc"}
_USUALLY_LOCAL = _CANNOT_CONNECT | {
    *("cd", "printf", "sort", "tee", "sed", "mkdir", "rm", "cp", "mv", "set", "export", "source"),
    *(".", "true", "sleep", "test", "[", "timeout", "time", "env"),
}


def commands(script: str) -> Iterator[str]:
    """Yields each simple command of a shell script, with no folder before its program."""
    for command in parser.commands(script):
        program, space, arguments = command.text.partition(" ")
        yield program.rpartition("/")[2] + space + arguments


def fetches(script: str) -> bool:
    """Whether shell or Python code calls something whose output is whatever a server says."""
    return bool(_CLIENT.search(script)) or fetches_in_python(script)


def fetches_in_python(code: str) -> bool:
    return bool(_PYTHON_CLIENT.search(code))


def only_installs(script: str) -> bool:
    """Whether nothing in a shell script but git and package managers could use the network."""
    return all(
        installer(command) or is_usually_local(command) or _GIT_OR_VENV.match(command)
        for command in commands(script)
    )


def installer(command: str) -> str:
    """Returns the package manager with which a simple command downloads, or the empty string."""
    matching = (name for name, form in INSTALLERS.items() if re.match(f"({form})( |$)", command))
    return next(matching, "")


def connects_to_its_urls(command: str) -> bool:
    """Whether a URL among the arguments of a simple command is one that it connects to."""
    is_download = _program(command) in _DOWNLOADERS
    return bool(is_download or installer(command) or _GIT_TRANSFER.match(command))


def only_url(command: str) -> str | None:
    """Returns the URL of a `curl` or `wget` that sends nothing else."""
    try:
        program, *words = shlex.split(command)
    except ValueError:
        return None
    if option := _DOWNLOADERS.get(program):
        rest = [word for word in words if not option.fullmatch(word)]
        return rest[0] if len(rest) == 1 else None
    return None


def cannot_connect(command: str) -> bool:
    """Whether a simple command can neither connect nor start another program."""
    return _program(command) in _CANNOT_CONNECT


def is_usually_local(command: str) -> bool:
    """Whether a simple command makes no connection itself. It may start a program that does."""
    return _program(command) in _USUALLY_LOCAL


def _program(command: str) -> str:
    return command.partition(" ")[0]
