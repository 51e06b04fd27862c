"""Recognises the commands that delete or overwrite on purpose.

It is a heuristic and no security boundary, since any program can delete. The sandbox is the
boundary.
"""

import re

_ALWAYS = re.compile(r"rm|rmdir|unlink|shred|truncate|dd|mkfs(\..*)?|wipefs|dropdb|eval")
_GIT_OPTIONS = r"^(?:-[Cc] \S+ |--\S+ )*"
_WITH_ARGUMENTS = {
    "find": r"(^| )-delete\b",
    "rsync": r"(^| )--(del|remove-source-files)",
    "chmod": r"(^| )(-\w*R|--recursive)",
    "chown": r"(^| )(-\w*R|--recursive)",
    "git": (
        rf"{_GIT_OPTIONS}"
        r"(clean|restore|rm|filter-branch|reset .*--hard|stash (drop|clear)|reflog expire"
        r"|remote (remove|rm|set-url)"
        r"|checkout (.* )?(--|\.|-f|--force)|branch (.* )?-D|push (.* )?(-f|--force\S*|--delete))"
        r"( |$)"
    ),
    **dict.fromkeys(("psql", "mysql", "sqlite3"), r"(?i)\b(drop|truncate|delete\s+from)\b"),
}


def program_of(command: str) -> str:
    return command.partition(" ")[0].rpartition("/")[2]


def subject_of(command: str) -> str:
    """Returns what a lasting approval covers: the program, or a destructive git subcommand."""
    program, arguments = program_of(command), command.partition(" ")[2]
    if program == "git" and is_destructive(command):
        return f"git {re.sub(_GIT_OPTIONS, '', arguments).partition(' ')[0]}"
    return program


def is_git_subcommand(subject: str) -> bool:
    return bool(re.fullmatch(r"git [\w-]+", subject))


def is_destructive(command: str) -> bool:
    """Whether one simple command from `parser.commands` deletes or overwrites on purpose."""
    program, arguments = program_of(command), command.partition(" ")[2]
    if _ALWAYS.fullmatch(program) or re.search(r"[$`*?]", program):
        return True
    return program in _WITH_ARGUMENTS and bool(re.search(_WITH_ARGUMENTS[program], arguments))
