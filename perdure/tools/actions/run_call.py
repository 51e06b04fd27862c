"""Builds the arguments of an action's `run` call, so that a value is never code or an option."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass

from perdure.contracts.actions import RunCall
from perdure.contracts.params import Param
from perdure.contracts.templates import (
    TemplateError,
    Values,
    as_text,
    render,
    render_shell,
    split,
)
from perdure.tools.shell.wrappers import unwrap

_KEY_VARIABLE = "PERDURE_EFFECT_KEY"
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}


@dataclass(frozen=True)
class ActionProgram:
    call: RunCall
    argv: list[str]
    env: dict[str, str]

    def __str__(self) -> str:
        return f"`{self.argv[0]}`"


def build_program(call: RunCall, values: Values, key: str) -> ActionProgram:
    """Builds the argument list and the environment from the templates. Raises TemplateError."""
    argv = [render(word, values) for word in call.run]
    env = {name: render(template, values) for name, template in call.env.items()}
    if found := _shell_script(call.run):
        shell, index = found
        argv[index], variables = render_shell(call.run[index], values)
        if shell == 0:
            env |= variables
        elif variables:
            # A wrapper such as `sudo` or `docker exec` drops variables, and passes arguments on.
            take = "".join(f"{name}=$1; shift; " for name in variables)
            script, name, *rest = argv[index:] if argv[index + 1 :] else [argv[index], "sh"]
            argv[index:] = [take + script, name, *variables.values(), *rest]
    return ActionProgram(call, argv, {**env, _KEY_VARIABLE: key})


def show_program(call: RunCall, values: Values) -> str:
    """Formats the command line and the variables that `build_program` makes.

    Raises TemplateError.
    """
    program = build_program(call, values, "")
    added = (f"{n}={shlex.quote(v)}" for n, v in program.env.items() if n != _KEY_VARIABLE)
    return "\n".join([shlex.join(program.argv), *added])


def refuse_options(call: RunCall, params: Mapping[str, Param], values: Values) -> None:
    """Raises TemplateError if an argument's value would be read as one of the program's options."""
    _, script = _shell_script(call.run) or (None, None)
    for index, word in enumerate(call.run):
        if word == "--":
            return
        for part in split(word, values) if index != script else ():
            if isinstance(part, str) or part.namespace not in ("param", "item"):
                break
            text = as_text(value := part.resolve(values))
            name, is_safe = str(part), isinstance(value, int | float)
            if part.namespace == "param":
                name, param = part.name, params[part.name]
                is_safe = bool(param.enum) or param.type in ("integer", "number")
            if text.startswith("-") and not is_safe:
                raise TemplateError(
                    f"`{name}` cannot start with `-`: the program would read it as an option."
                )
            if text:
                break


def _shell_script(words: list[str]) -> tuple[int, int] | None:
    """Returns the indexes of the shell and its script, if the command ends in `sh -c SCRIPT`."""
    for start, word in enumerate(words):
        if word.rpartition("/")[2] in _SHELLS and (scripts := unwrap(words[start:]).scripts):
            return start, words.index(scripts[0], start + 1)
    return None
