import json

import pytest

from perdure import plugins
from perdure.tools.base import ToolError
from perdure.tools.files.read_write import WriteFile
from perdure.tools.sandbox import bubblewrap
from tests.support.commands import use_backend
from tests.support.conversations import make_profile

SSH = {"type": "ssh", "host": "127.0.0.1", "folder": "/srv/site"}


class Marking:
    def __init__(self, options):
        self.mark, self.folder = options["mark"], options.get("folder")

    def command(self, request):
        return ["env", f"MARK={self.mark}", *request.argv]


@pytest.fixture
def plugged(monkeypatch):
    monkeypatch.setattr(plugins, "provided", lambda settings, kind: {"marking": Marking})


async def test_a_plugins_backend_needs_one_method_and_is_not_taken_as_confined(bench, plugged):
    use_backend(bench, type="marking", options={"mark": "x"})
    assert (await bench.sh("echo $MARK")).text == "x" and not bubblewrap.is_sandboxed(
        bench.tool_env
    )

    bench.change(sandbox="marking")
    with pytest.raises(ToolError, match="plugin behind the backend `marking` failed: KeyError"):
        await bench.sh("true")


async def test_one_with_a_folder_takes_the_file_tools_along(bench, plugged):
    use_backend(bench, type="marking", options={"mark": "x", "folder": str(bench.user)})
    await bench.do(WriteFile(), path="a", content="there")

    assert (await bench.sh("cat a")).text == "there" and bench.state() == {}


async def test_a_name_that_has_gone_never_means_this_machine(bench):
    bench.change(sandbox="gone")
    with pytest.raises(ToolError, match="no sandbox `gone`"):
        await bench.do(WriteFile(), path="a", content="")


def contract_on(user, backend, name="there"):
    profile = make_profile(user, backends={"there": backend})
    return user.contract(
        profile=profile, tools="terminal", authority={"sandbox": name, "alone": "terminal"}
    )


@pytest.mark.parametrize(
    ("backend", "name", "told"),
    [
        (SSH, "thre", "Did you mean `there`?"),
        ({"type": "ssh"}, "there", "needs `host` and `folder`"),
        (SSH | {"host": "-oProxyCommand=x"}, "there", "cannot be a name"),
        (SSH | {"image": "x"}, "there", "has no `image`"),
        ({"type": "dokcer"}, "there", "unknown type `dokcer`"),
    ],
)
def test_validate_names_the_mistake(user, backend, name, told):
    said = user.cli("validate", contract_on(user, backend, name), code=2)
    assert told in " ".join((said.out + said.err).split())


@pytest.mark.parametrize(("isolated", "level"), [(False, "ask"), (True, "alone")])
def test_explain_says_what_does_not_hold_on_another_host(user, isolated, level):
    file = contract_on(user, SSH | {"isolated": isolated})

    assert "does not confine the model's commands there" in " ".join(
        user.cli("explain", file).out.split()
    )
    facts = json.dumps(user.json("explain", file))
    assert f'"level": "{level}", "not_granted": null' in facts and '"undo": "none"' in facts


async def test_an_undo_on_another_host_leaves_the_same_text_that_a_later_run_wrote(bench, plugged):
    use_backend(bench, type="marking", options={"mark": "x", "folder": str(bench.user)})
    digest, runs = bench.user / "digest.md", []
    for number in range(4):
        bench.change(run_id=f"run{number}")
        runs.append(await bench.do(WriteFile(), path="digest.md", content="No news."))

    with pytest.raises(ToolError, match="somebody else has changed it since"):
        await runs[0].undo()
    assert digest.read_text() == "No news."

    for done in reversed(runs):
        await done.undo()
    assert not digest.exists()
    assert [each.read_text() for each in bench.home.glob("trash/*/*/digest.md")] == ["No news."]
