"""Programs that run another command, and where in their arguments that command is."""

import re
from dataclasses import dataclass, field

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "ash"}

_OPTIONS_WITH_A_VALUE = {
    "!": "",
    "builtin": "",
    "busybox": "",
    "command": "",
    "coproc": "",
    "doas": "-u -C",
    "env": "-u -C --unset --chdir",
    "exec": "-a",
    "flock": "-w -E --timeout --conflict-exit-code",
    "ionice": "-c -n --class --classdata",
    "nice": "-n --adjustment",
    "nohup": "",
    "setsid": "",
    "stdbuf": "-i -o -e --input --output --error",
    "sudo": "-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir",
    "time": "-f -o --format --output",
    "timeout": "-k -s --kill-after --signal",
    "watch": "-n --interval",
    "xargs": "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars",
}
_ONE_OPERAND_FIRST = {"timeout", "flock"}


@dataclass(frozen=True)
class WrappedCommands:
    commands: list[slice] = field(default_factory=list)
    scripts: list[str] = field(default_factory=list)
    plain: bool = True
    """False if the inner command gets arguments, variables or text that are not shown."""


def unwrap(words: list[str]) -> WrappedCommands:
    name = words[0].rpartition("/")[2]
    if name == "eval":
        return WrappedCommands(scripts=[" ".join(words[1:])], plain=False)
    if name == "trap":
        return WrappedCommands(
            scripts=[word for word in words[1:] if word != "--"][:1], plain=False
        )
    if name == "find":
        return _find(words)
    if name in _SHELLS:
        return _shell(words)
    if name in _OPTIONS_WITH_A_VALUE:
        return _prefix(name, words)
    return WrappedCommands()


def _shell(words: list[str]) -> WrappedCommands:
    start = _after_options(words, ["-o", "-O", "--rcfile", "--init-file"])
    if any(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", word) for word in words[1:start]):
        return WrappedCommands(scripts=words[start : start + 1])
    return WrappedCommands(plain=start < len(words) and "-s" not in words[:start])


def _find(words: list[str]) -> WrappedCommands:
    spans, start = [], None
    for index, word in enumerate([*words, ";"]):
        if start is None and word in ("-exec", "-execdir", "-ok", "-okdir"):
            start = index + 1
        elif start is not None and (word == ";" or (word == "+" and words[index - 1] == "{}")):
            spans.append(slice(start, index))
            start = None
    return WrappedCommands(commands=spans, plain=not spans)


def _prefix(name: str, words: list[str]) -> WrappedCommands:
    start = _after_options(words, _OPTIONS_WITH_A_VALUE[name].split())
    options = words[1:start]
    if name == "command" and {"-v", "-V"} & set(options):
        return WrappedCommands()
    if name == "env" and any(word.startswith(("-S", "--split-string")) for word in options):
        return WrappedCommands(
            scripts=[re.sub(r".*?(-S|--split-string=?)", "", " ".join(words), count=1)], plain=False
        )
    start += name in _ONE_OPERAND_FIRST
    if name == "flock" and words[start : start + 1] in (["-c"], ["--command"]):
        return WrappedCommands(scripts=words[start + 1 : start + 2])
    if name == "watch":
        return WrappedCommands(scripts=[" ".join(words[start:])])
    # An option that the table lacks may take a value, which would be mistaken for the command.
    plain = name != "xargs" and not options
    while start < len(words) and re.match(r"\w+=", words[start]):
        start, plain = start + 1, False
    return WrappedCommands(commands=[slice(start, None)], plain=plain)


def _after_options(words: list[str], with_a_value: list[str]) -> int:
    index = 1
    while index < len(words) and words[index].startswith(("-", "+")):
        option = words[index]
        index += 1
        if option == "--":
            break
        if option.startswith("--"):
            index += option in with_a_value
        else:
            takes = [f"-{letter}" in with_a_value for letter in option[1:]]
            index += takes[-1:] == [True] and not any(takes[:-1])
    return index
