"""`protect` and worktrees where there is no supervisor."""

import pytest

from perdure import plugins
from perdure.tools.base import ToolError
from perdure.tools.files.read_write import WriteFile
from perdure.tools.sandbox import supervision
from perdure.tools.workspace.worktrees import lifecycle
from perdure.tools.workspace.worktrees.state import Worktree
from tests.support.commands import use_backend
from tests.support.repository import Repository


class Elsewhere:
    def __init__(self, options):
        self.folder = options["folder"]

    def command(self, request):
        return list(request.argv)


@pytest.fixture
def old_kernel(monkeypatch):
    monkeypatch.setattr(supervision, "why_unavailable", lambda bwrap: "the kernel is too old")


async def test_the_file_tools_keep_to_it_on_another_host(bench, monkeypatch):
    monkeypatch.setattr(plugins, "provided", lambda settings, kind: {"elsewhere": Elsewhere})
    use_backend(bench, type="elsewhere", options={"folder": str(bench.user)})
    bench.change(protect=("tests/**",))

    with pytest.raises(ToolError, match="protected by the contract"):
        await bench.do(WriteFile(), path="src/../tests/a.py", content="")
    assert not (bench.user / "tests").exists()


async def test_what_exists_is_read_only_and_a_new_match_is_reported(bench, old_kernel):
    bench.put("tests/a.py", "kept")
    bench.change(protect=("tests/**", "**/conftest.py"))
    done = await bench.sh("echo > tests/a.py; touch tests/b.py; mv tests old; touch conftest.py")

    assert [path.read_text() for path in (bench.root / "tests").iterdir()] == ["kept"]
    assert "While the command ran, conftest.py changed" in done.text


async def test_the_owners_repository_is_read_only_from_a_worktree(bench, old_kernel):
    repo = Repository(bench.root)
    lifecycle.create(worktree := Worktree.of(bench.tool_env.settings, "job", "run", bench.root))
    before = repo.state()
    bench.change(workspace=worktree.workspace, worktree=worktree)
    done = await bench.sh("echo new > app.py; git stash; git branch mine; git status --short")

    assert done.text.endswith(" M app.py") and repo.state() == before
