"""Ready actions, and `effects resolve --result`, through the real commands."""

import pytest

from tests.support.github_server import GitHubServer
from tests.support.model_server import call
from tests.support.repository import Repository
from tests.support.user import states, ticket_action, titles
from tests.support.waiting import wait_for

PLUGIN = """
def register(plugin):
    plugin.action("ticket", lambda url: {"do": {"post": url, "json": {"title": "Ready"}}})
    plugin.action("broken", lambda: 1 / 0)
"""


@pytest.fixture
def github():
    with GitHubServer() as github:
        yield github


def test_a_pull_request_is_approved_after_the_verifier_and_undone_later(user, github):
    repo = Repository(user.work / "repo")
    github.host(repo.path)
    github.device_is_approved = True
    user.env["BROWSER"] = "true"
    addresses = [f"--device-url={github.url}/login/device/code", f"--host={github.url[7:]}"]
    addresses += [f"--token-url={github.url}/login/oauth/access_token"]
    said = user.cli("connect", "github", "--client-id", github.client_id, *addresses)
    assert "WDJB-MJHT" in said.err

    github.fail("POST", "pulls", 502, after_doing_it=True)
    edit = call("write_file", path="new.py", content="new")
    user.model.script(call("open", title="Add it", body="Why"), edit, "Done.")
    options = {**github.options, "token": "{connection.github}"}
    run_id = user.start(
        worktree=True,
        workspace="repo",
        tools=["write_file", "open"],
        actions={"open": {"plugin": "github-pull-request", "options": options}},
    )
    [approval] = wait_for(lambda: user.json("approvals", "list"), timeout=60)
    assert "A\tnew.py" in approval["preview"]
    assert list(github.branches()) == ["main"]
    user.cli("approve", approval["id"])
    run = user.wait(run_id)
    [pull] = github.pulls
    assert (pull["head"]["ref"], repo.changes(run["branch"])) == (run["branch"], ["A new.py"])
    assert pull["head"]["sha"] == repo.git("rev-parse", run["branch"])

    user.cli("compensate", run_id, "--yes")
    assert [pull["state"] for pull in github.pulls] == ["closed"]
    assert (list(github.branches()), repo.branches()) == (["main"], [])


def test_a_plugin_offers_an_action_and_the_stored_contract_does_not_need_it(user, tickets):
    (folder := user.work / ".perdure/plugins").mkdir(parents=True)
    (folder / "desk.py").write_text(PLUGIN)
    user.cli("plugins", "enable", "desk", name="owner")
    broken = user.contract(actions={"open": {"plugin": "broken"}})
    assert "`broken` raised" in user.cli("validate", broken, code=2).out
    action = {"plugin": "ticket", "options": {"url": f"{tickets.url}/tickets"}}
    user.apply(actions={"open": action}, steps=["open"], authority={"alone": "open"})
    user.cli("plugins", "disable", "desk", name="owner")
    user.trigger()
    assert titles(tickets.created) == ["Ready"]


@pytest.mark.parametrize("later", [False, True])
def test_a_result_that_is_given_with_a_ruling_makes_the_undo_work(user, tickets, later):
    tickets.fail("POST /plain/tickets", 502, after=True)
    run_id = user.start(
        actions={"open": ticket_action(tickets)},
        steps=[{"open": {"title": "Disk full"}}],
        authority={"alone": "open"},
    )
    [doubt] = wait_for(lambda: user.json("effects", "list", "--state", "in_doubt"), timeout=60)

    def resolve(result, ruling="--happened", code=0):
        return user.cli("effects", "resolve", doubt["id"], ruling, "--result", result, code=code)

    if later:
        user.cli("effects", "resolve", doubt["id"], "--happened")
        user.wait(run_id)
        assert "--result JSON" in user.cli("compensate", run_id, "--yes", code=1).out
    else:
        assert "not JSON" in resolve("{id: 1}", code=2).err
        assert "`{result.id}`" in resolve('{"number": 1}', code=2).err
        assert "has no result" in resolve('{"id": 1}', "--did-not-happen", code=2).err
    resolve('{"id": 1}')
    user.wait(run_id)
    user.cli("compensate", run_id, "--yes")
    assert states(user.json("runs", "show", run_id)) == [("open", "compensated")]
    assert (titles(tickets.created), tickets.open) == (["Disk full"], [])
