"""Recognises tests, and the files that decide how they run."""

import re
import sys

_TEST_FILE = re.compile(
    r"""
    (^|/)(tests?|specs?|__tests__|__mocks__|__snapshots__|testdata|fixtures|e2e|_?pytest|unittest)/
    | /$ | (^|/)(\.?venv|site-packages)/
    | (^|/)(
        tests?[_.][^/]* | [^/]*[._-](test|spec)s?\.\w+ | [^/]*Tests?\.\w+
        | [^/]*\.(bats|feature|snap|pth)
        | (conftest|noxfile|setup|sitecustomize|usercustomize|pytest|unittest)\.py
        | \.?(pytest|tox|mypy|ruff)\.(ini|toml) | setup\.cfg | pyproject\.toml
        | \.(coveragerc|flake8)
        | package\.json | tsconfig[^/]*\.json | \.(npmrc|rspec) | \.(mocharc|eslintrc|babelrc)[^/]*
        | (jest|vitest|vite|playwright|cypress|karma|eslint|babel)\.(conf|config|setup)\.\w+
        | (GNUm|[Mm])akefile | [Jj]ustfile | Rakefile | CMakeLists\.txt | Cargo\.toml | build\.rs
        | go\.(mod|work) | pom\.xml | (build|settings)\.gradle(\.kts)? | phpunit\.xml(\.dist)?
    )$
    """,
    re.VERBOSE,
)
_MODULE = re.compile(r"(?:src/|lib/|scripts/)?(\w+)(?:/__init__)?\.py")


def is_test_file(path: str) -> bool:
    """Whether a path is a test, a test's configuration or an installed package.

    A file that could shadow one of Python's modules counts too.
    """
    module = _MODULE.fullmatch(path)
    return bool(_TEST_FILE.search(path) or (module and module[1] in sys.stdlib_module_names))
