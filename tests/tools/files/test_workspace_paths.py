import pytest

from perdure.tools.base import ToolError
from perdure.tools.files.workspace_paths import relative, resolve


@pytest.mark.parametrize(
    "path",
    ["../x", "{outside}/x", "out/x", "dangling", "a/../../x", "loop/../out/x", "~/x", "../work2/x"],
)
def test_no_path_leads_out_of_the_workspace(bench, path):
    bench.by_hand("ln -s ../user out; ln -s ../missing dangling; ln -s loop loop")
    with pytest.raises(ToolError, match="outside the workspace"):
        resolve(bench.tool_env, path.format(outside=bench.user))


@pytest.mark.parametrize("path", ["docs/a", "./x/../docs/a", "link/a", "{root}/docs/a"])
def test_every_spelling_of_a_path_gives_one_name(bench, path):
    bench.by_hand("mkdir docs; ln -s docs link; ln -s work ../alias")
    bench.change(workspace=bench.folder / "alias")
    assert (
        relative(bench.tool_env, resolve(bench.tool_env, path.format(root=bench.root))) == "docs/a"
    )


@pytest.mark.parametrize("path", ["data", "data/store.db", "data/new", "soft", "hard"])
def test_perdures_home_is_closed_even_inside_the_workspace(bench, path):
    bench.change(home=bench.root / "data")
    bench.put("data/store.db")
    bench.by_hand("ln -s data/store.db soft; ln data/store.db hard")
    with pytest.raises(ToolError, match="Perdure's own data"):
        resolve(bench.tool_env, path)


@pytest.mark.parametrize("path", ["a\0b", "\ud800", "x" * 5000])
def test_an_impossible_path_is_refused(bench, path):
    with pytest.raises(ToolError, match="path may have"):
        resolve(bench.tool_env, path)
