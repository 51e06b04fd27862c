"""Reads an author's Python script, for what it imports and whether it can run other code."""

import ast
import re
import sys

_MODULES_THAT_RUN_CODE = frozenset(
    """bdb cProfile code codeop ctypes doctest imp importlib marshal pdb pickle pkgutil profile pty
    pydoc runpy shelve site subprocess timeit trace unittest venv zipimport""".split()  # noqa: SIM905
)
_LIBRARIES = frozenset(
    """aiohttp boto3 botocore bs4 dateutil feedparser httpx jsonschema lxml psycopg psycopg2
    pydantic pytz requests slack_sdk stripe urllib3 yaml""".split()  # noqa: SIM905
)
"""Those that read no code from the current folder."""
_RUNS_CODE = re.compile(
    r"exec[lv]?p?e?|eval|__import__|system|popen|(posix_)?spawn[lvpe]*|(create_)?subprocess_\w+"
    r"|fileConfig|unsafe_load|(Unsafe)?Loader|load_extension"
)


def imports(tree: ast.Module) -> set[str]:
    """The top-level names."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names.append("." if node.level else node.module or ".")
    return {name.partition(".")[0] or "." for name in names}


def is_harmless_module(name: str) -> bool:
    is_known = name in sys.stdlib_module_names or name in _LIBRARIES
    return is_known and name not in _MODULES_THAT_RUN_CODE


def way_to_run_code(tree: ast.Module) -> str | None:
    """The first name by which it could."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="sys"), attr="path"):
                return "sys.path"
            case ast.Name(id="exec" | "eval" | "__import__" as name):
                return name
            case ast.Attribute(attr=name) | ast.alias(name=name) if _RUNS_CODE.fullmatch(name):
                return name
    return None
