"""A kind of contract for `lint-imports`: a package may import only what a list names.

The built-in kinds see `asyncio` or `datetime` only as a whole, and workflow code needs a few names
of each. So this reads the source.
"""

import ast
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from importlinter import Contract, ContractCheck, fields, output

_BUILT_INS = ("__import__", "eval", "exec", "open", "input")


class AllowedImports(Contract):
    folder = fields.StringField()
    allowed = fields.ListField(subfield=fields.StringField())

    def check(self, graph: object, verbose: bool) -> ContractCheck:
        found = [
            f"{file}:{line}: {name} is not on the list in pyproject.toml"
            for file in sorted(Path(self.folder).rglob("*.py"))
            for line, name in violations(file.read_text(), self.allowed)
        ]
        return ContractCheck(kept=not found, metadata={"found": found})

    def render_broken_contract(self, check: ContractCheck) -> None:
        for line in check.metadata["found"]:
            output.print_error(line)


def violations(source: str, allowed: Sequence[str]) -> Iterator[tuple[int, str]]:
    """A module may be imported whole if the list has a name in it. Then each use is checked."""
    nodes, modules = list(ast.walk(ast.parse(source))), {}
    used: list[tuple[int, str]] = []
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            used += [(node.lineno, f"{module}.{alias.name}") for alias in node.names]
        elif isinstance(node, ast.Import):
            for alias in node.names:
                if "." not in alias.name and any(a.startswith(f"{alias.name}.") for a in allowed):
                    modules[alias.asname or alias.name] = alias.name
                else:
                    used.append((node.lineno, alias.name))
    for node in nodes:
        match node:
            case ast.Attribute(value=ast.Name(id=name), attr=member) if name in modules:
                used.append((node.lineno, f"{modules[name]}.{member}"))
            case ast.Name(id=name) if name in _BUILT_INS:
                used.append((node.lineno, name))
    return (use for use in used if not any(fnmatchcase(use[1], each) for each in allowed))
