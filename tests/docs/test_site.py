import re
import subprocess
import sys
from pathlib import Path

import pytest

from perdure.client.validation import preflight
from perdure.config.settings import Settings
from scripts import reference

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *ROOT.glob("contracts/*.md")]
PAGES += [ROOT / "CHANGELOG.md"]


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_manual_builds_with_no_warning(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert built.returncode == 0, built.stderr
    assert "Tutorial: your first job" in (tmp_path / "index.html").read_text()


def test_each_page_that_the_source_names_exists():
    named = {
        page
        for file in ROOT.glob("perdure/**/*.py")
        for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", file.read_text())
    }

    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_guarantee_names_tests_that_exist():
    named = re.findall(
        r"`([\w/]+/test_\w+\.py)(?:::(\w+))?`", (ROOT / "docs/about/guarantees.md").read_text()
    )

    assert len(named) > 20
    for file, test in named:
        assert f"def {test}" in (ROOT / "tests" / file).read_text(), f"{file}::{test}"


def test_the_reference_is_that_of_the_code():
    stale = [path for path, text in reference.files().items() if (ROOT / path).read_text() != text]
    assert stale == [], "Run: python scripts/reference.py"


def test_the_readmes_contract_is_valid(tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "digest.yaml").write_text(example)

    checked = preflight.check(tmp_path / "digest.yaml", Settings(), to_run=False)
    assert list(checked.tools) == ["write_file"]
