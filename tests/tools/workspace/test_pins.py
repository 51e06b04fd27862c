import hashlib
import os
import time
from pathlib import Path

import pytest

from perdure.tools.workspace.pins import changed, pins_for
from tests.support.declared_tools import contract_with
from tests.support.waiting import wait_for

FILES = ["a.sh", "a.py", "app.py", "a.js", "out.md", "my check.sh", "sub/b.sh", "sub/test_b.py"]


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work/sub").mkdir(parents=True)
    for name in [*FILES, "../outside.sh"]:
        (tmp_path / "work" / name).write_text(name)
    return tmp_path / "work"


def pinned(work, **fields):
    pins = pins_for(contract_with(**fields), work, work)
    return {str(Path(path).relative_to(work)) for path in pins}


@pytest.mark.parametrize(
    ("command", "scripts"),
    [
        ("./a.sh out.md", ["a.sh"]),
        ("bash -euo pipefail 'my check.sh' out.md", ["my check.sh"]),
        (". ./a.sh && X=1 python3.12 -X dev -u a.py app.py | node a.js", ["a.sh", "a.py", "a.js"]),
        ('test "$(timeout 5 sh a.sh)" = ok', ["a.sh"]),
        ("sh -c 'cd sub && ./b.sh'", ["sub/b.sh"]),
        ('"$PWD/a.sh" {input.x} >out.md', ["a.sh"]),
        ("uv run --with rich a.py app.py", ["a.py"]),
        ("uv run python a.py app.py", ["a.py"]),
        ("python -m pytest -q sub/test_b.py::test_x --ignore app.py", ["sub/test_b.py"]),
        ("awk -f a.sh out.md", ["a.sh"]),
        ("grep -q x out.md; ruff check app.py; uv run ruff check app.py; cat a.sh", []),
        ("python -m py_compile app.py; python -c 'pass' app.py; python - app.py", []),
        ("../outside.sh; /bin/sh missing.sh; ./sub; 'unclosed", []),
    ],
)
def test_code_is_pinned_and_data_is_not(work, command, scripts):
    assert pinned(work, verifier=[{"command": command}]) == set(scripts)


def test_every_section_that_names_a_script_is_covered(work):
    calls = {"do": {"run": ["./a.sh"]}, "undo": {"run": ["sh", "-c", "node a.js"]}}
    sources = [{"command": "sh sub/b.sh"}, {"file": "out.md"}]
    assert pinned(work, actions={"act": calls}, sources=sources) == {"a.sh", "a.js", "sub/b.sh"}


def test_python_and_schema_files_are_relative_to_the_contract(work):
    verifier = [{"report": {"schema": "a.js"}}, {"command": "./b.sh"}]
    pins = pins_for(contract_with(python="a.py", verifier=verifier), work, work / "sub")
    names = ("a.js", "a.py", "sub/b.sh")
    assert pins == {str(work / name): hashlib.sha256(name.encode()).hexdigest() for name in names}


def test_a_change_is_seen_though_size_and_time_are_kept(work):
    contract = contract_with(python=["a.js", "a.py", "a.sh"])
    wait_for(lambda: time.time() - (work / "a.js").stat().st_ctime > 2)  # Now hashes are kept.
    pins, before = pins_for(contract, work, work), (work / "a.py").stat()
    (work / "a.js").touch()
    assert changed(pins) == []
    (work / "a.py").write_text("b.py")
    os.utime(work / "a.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    (work / "a.sh").unlink()
    assert changed(pins) == [str(work / "a.py"), str(work / "a.sh")]
