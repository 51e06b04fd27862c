"""Tells the commands that delete or overwrite on purpose.

It is a courtesy and no boundary: any program can delete. The sandbox is the boundary.
"""

import re

_ALWAYS = re.compile(r"rm|rmdir|unlink|shred|truncate|dd|mkfs(\..*)?|wipefs|dropdb|eval")
_WITH_ARGUMENTS = {
    "find": r"(^| )-delete\b",
    "rsync": r"(^| )--(del|remove-source-files)",
    "chmod": r"(^| )(-\w*R|--recursive)",
    "chown": r"(^| )(-\w*R|--recursive)",
    "git": (
        r"^(-[Cc] \S+ |--\S+ )*"
        r"(clean|restore|rm|filter-branch|reset .*--hard|stash (drop|clear)|reflog expire"
        r"|remote (remove|rm|set-url)"
        r"|checkout (.* )?(--|\.|-f|--force)|branch (.* )?-D|push (.* )?(-f|--force\S*|--delete))"
        r"( |$)"
    ),
    **dict.fromkeys(("psql", "mysql", "sqlite3"), r"(?i)\b(drop|truncate|delete\s+from)\b"),
}


def program_of(command: str) -> str:
    return command.partition(" ")[0].rpartition("/")[2]


def is_destructive(command: str) -> bool:
    """For one simple command, as `shell.commands` spells it."""
    program, arguments = program_of(command), command.partition(" ")[2]
    if _ALWAYS.fullmatch(program) or re.search(r"[$`*?]", program):
        return True
    return program in _WITH_ARGUMENTS and bool(re.search(_WITH_ARGUMENTS[program], arguments))
