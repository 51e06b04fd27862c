"""`before`, `select` on a check, and the conditions of an undo."""

import json
import sys

import pytest

from perdure.contracts.actions import Action
from perdure.contracts.loader import InvalidContract, load
from perdure.contracts.templates import references, render_url
from perdure.tools.actions import pages
from perdure.tools.actions.tool import ActionTool
from perdure.tools.base import EffectClass, OutcomeUnknown, ToolError, ToolUnavailable
from tests.support.declared_tools import call_of, claimed
from tests.support.github_server import GitHubServer
from tests.support.ticket_service import TicketService
from tests.support.user import REQUIRED

LOGIN = {"Authorization": "Bearer {secret.TOKEN}"}


@pytest.fixture
def github():
    with GitHubServer() as github:
        github.add_issue("Old")
        yield github


async def about_to_send(fields, folder, **arguments):
    tool = ActionTool("act", Action.model_validate(fields))
    call = call_of(tool, folder, arguments, TOKEN=GitHubServer.token)
    return tool, await claimed(tool, call)


def rename(github, **fields):
    url = f"{github.base}/issues/1"
    return {
        "before": {"get": url},
        "do": {"patch": url, "headers": LOGIN, "json": {"title": "New"}},
        "undo": {"patch": url, "json": {"title": "{before.title}"}},
        **fields,
    }


def comment(github, select="[?body == '{param.text}']", **fields):
    url = f"{github.base}/issues/1/comments"
    return {
        "params": {"text": {"default": "Hello"}},
        "do": {"post": url, "headers": LOGIN, "json": {"body": "{param.text}"}},
        "check": {"get": url, "select": select},
        "undo": {"delete": f"{github.base}/issues/comments/{{result.id}}"},
        **fields,
    }


@pytest.mark.parametrize("result_is_lost", [False, True])
async def test_an_undo_restores_the_old_value_unless_a_person_has_changed_it(
    github, tmp_path, result_is_lost
):
    tool, call = await about_to_send(rename(github), tmp_path)
    done, issue = await tool.run(call), github.issues[1]
    receipt = None if result_is_lost else done.receipt
    issue["title"] = "Ann's"
    with pytest.raises(ToolError, match="title is now Ann's"):
        await tool.undo(call, receipt, "undo")
    assert issue["title"] == "Ann's"
    issue.update(title="New", body="Another field")
    for _ in range(2):
        await tool.undo(call, receipt, "undo")
    assert (issue["title"], issue["body"]) == ("Old", "Another field")
    assert tool.traits.undo_class is EffectClass.KEYED
    assert not any("idempotency-key" in r.headers for r in github.requests if r.method == "GET")


@pytest.mark.parametrize("result", [None, {"ok": True}, [{"name": "ui"}, {"name": "bug"}]])
async def test_a_list_is_restored_whatever_the_result_of_adding_to_it(tmp_path, result):
    with TicketService() as service:
        url = f"{service.url}/labels"
        for names in (["ui"], ["ui", "bug"], ["ui", "bug", "later"]):
            service.fail("GET /labels", 200, body=[{"name": name} for name in names])
        service.fail("PUT /labels", 200, body=[])
        fields = {
            "before": {"get": url, "select": "[].name"},
            "do": {"post": url, "json": {"labels": ["bug"]}},
            "undo": {"put": url, "json": {"labels": "{before}"}},
        }
        tool, call = await about_to_send(fields, tmp_path)
        await tool.undo(call, result, "undo")
        assert service.requests[-1].json == {"labels": ["ui"]}
        if isinstance(result, list):
            with pytest.raises(ToolError, match="later"):
                await tool.undo(call, result, "undo")


async def test_a_condition_of_the_contracts_own_replaces_that_comparison(github, tmp_path):
    tool, call = await about_to_send(rename(github, undo_only_if="now.state == 'open'"), tmp_path)
    github.issues[1]["title"] = "Ann's"
    await tool.undo(call, None, "undo")
    assert github.issues[1]["title"] == "Old"


async def test_an_undo_waits_if_it_cannot_see_what_is_there_now(github, tmp_path):
    tool, call = await about_to_send(rename(github), tmp_path)
    github.fail("GET", "issues/1", 502)
    with pytest.raises(ToolUnavailable):
        await tool.undo(call, None, "undo")
    assert not github.count("PATCH", "")


@pytest.mark.parametrize(
    ("title", "words"),
    [(None, "no value"), (GitHubServer.token, "holds a secret"), ("x" * 256_000, "Add a `select`")],
    ids=["missing", "secret", "large"],
)
async def test_an_old_value_that_cannot_be_kept_stops_the_call(github, tmp_path, title, words):
    del github.issues[1]["title"]
    github.issues[1] |= {"title": title} if title else {}
    with pytest.raises(ToolError, match=f"Nothing was sent.*{words}"):
        await about_to_send(rename(github), tmp_path)


async def test_programs_can_read_before_and_be_selected_from(tmp_path):
    (file := tmp_path / "mode").write_text("1.10\n")
    show = "import json; print(json.dumps([open('mode').read()]))"
    fields = {
        "before": {"run": ["cat", "mode"]},
        "do": {"run": ["sh", "-c", "printf fast > mode"]},
        "check": {"run": [sys.executable, "-Sc", show], "select": "[?@ == 'fast']"},
        "undo": {"run": ["sh", "-c", "printf %s {before} > mode"]},
    }
    tool, call = await about_to_send(fields, tmp_path)
    assert await tool.check(call) is None
    await tool.run(call)
    assert (await tool.check(call)).receipt == "fast"
    await tool.undo(call, None, "undo")
    assert file.read_text() == "1.10"


@pytest.mark.parametrize("text", ["x' || `true` || '", 'x"` || `"', "\\", "{key}"])
@pytest.mark.parametrize("quoted", ["'{param.text}'", '`"{param.text}"`'])
async def test_a_param_in_a_select_stays_data(github, tmp_path, text, quoted):
    github.add_comment(1, "Somebody else's")
    tool, call = await about_to_send(comment(github, f"[?body == {quoted}]"), tmp_path, text=text)
    assert await tool.check(call) is None
    assert (await tool.run(call)).receipt == (await tool.check(call)).receipt


async def test_an_undo_names_what_it_took_back_and_no_secret(github, tmp_path):
    tool, call = await about_to_send(comment(github), tmp_path)
    undone = await tool.undo(call, (await tool.run(call)).receipt, "undo")
    assert undone.text.startswith("Sent DELETE ") and undone.text.endswith("/issues/1/comments.")

    fields = rename(github)
    fields["undo"]["patch"] += "?key={secret.TOKEN}"
    tool, call = await about_to_send(fields, tmp_path)
    undone = await tool.undo(call, (await tool.run(call)).receipt, "undo")
    assert undone.text.startswith("Sent a request, ") and undone.text.endswith("/issues/1.")


async def test_before_tells_a_new_comment_from_identical_old_ones_on_every_page(github, tmp_path):
    github.largest_page = 2
    old = [github.add_comment(1, "Hello") for _ in range(5)]
    fields = comment(
        github,
        "[?body == '{param.text}' && id > to_number('{before}')]",
        before={"get": f"{github.base}/issues/1/comments", "select": "max([].id) || `0`"},
    )
    tool, call = await about_to_send(fields, tmp_path)
    assert await tool.check(call) is None
    await tool.run(call)
    await tool.undo(call, None, "undo")
    assert github.comments_on(1) == old


async def test_an_undo_does_not_guess_among_several_matches(github, tmp_path):
    github.add_comment(1, "Hello")
    tool, call = await about_to_send(comment(github), tmp_path)
    await tool.run(call)
    with pytest.raises(ToolError, match="--result JSON"):
        await tool.undo(call, None, "undo")
    assert len(github.comments) == 2


@pytest.mark.parametrize(
    "fault", ["a page fails", "a page is gone", "other host", "endless", "no JSON", "other shape"]
)
async def test_a_list_that_was_not_read_to_its_end_is_no_answer(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(pages, "MOST_PAGES", 2)
    with TicketService() as service, TicketService() as other:
        link = {"Link": f"<{other.url if fault == 'other host' else ''}/next>; rel=next"}
        service.fail("GET /tickets", 200, body=[], headers=link)
        match fault:
            case "a page fails" | "a page is gone":
                service.fail("GET /next", 500 if "fails" in fault else 404)
            case "endless":
                service.fail("GET /next", 200, body=[], headers=link)
            case "no JSON" | "other shape":
                service.fail("GET /next", 200, body=b"Sign in" if "JSON" in fault else {"a": 1})
        check = {"get": f"{service.url}/tickets", "select": "[?key == '{key}']"}
        tool, call = await about_to_send({"do": {"run": ["x"]}, "check": check}, tmp_path)
        with pytest.raises(OutcomeUnknown, match=r"(?i)page|JSON"):
            await tool.check(call)
        assert other.requests == []


async def test_the_lists_inside_paged_objects_are_joined(tmp_path):
    with TicketService() as service:
        link = {"Link": '</a,b>; rel="prev", </next>; title="a, b"; rel="last NEXT"'}
        service.fail("GET /tickets", 200, body={"items": [{"id": 1}]}, headers=link)
        service.fail("GET /next", 200, body={"items": [{"id": 2}]})
        check = {"get": f"{service.url}/tickets", "select": "items[].id"}
        tool, call = await about_to_send({"do": {"run": ["x"]}, "check": check}, tmp_path)
        assert (await tool.check(call)).receipt == [1, 2]


URL = "http://127.0.0.1/things"


def loaded(folder, fields, **more):
    action = {"params": {"text": "string"}, "do": {"post": URL}, **fields}
    (path := folder / "job.yaml").write_text(
        json.dumps(REQUIRED | {"actions": {"a": action}} | more)
    )
    return load(path)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"before": {"get": URL}, "do": {"post": URL + "/{before.id}"}}, "only in"),
        ({"before": {"delete": URL}}, "is a read"),
        ({"do": {"post": URL, "select": "id"}}, "not of `do`"),
        ({"check": {"get": URL, "select": "[?a == {param.text}]"}}, "not JMESPath"),
        ({"check": {"get": URL, "select": "[?a == '{secret.A}{key}']"}}, "would be stored"),
        ({"check": {"get": URL, "select": "[?a == '{param.txt}{key}']"}}, "not one of the"),
        ({"before": {"get": URL}, "skip_undo_if": "before"}, "there is none"),
        ({"undo": {"delete": URL}, "undo_only_if": "now.a"}, "does not make"),
        ({"undo": {"delete": URL}, "skip_undo_if": "!result.a"}, "`!` covers only"),
    ],
)
def test_mistakes_are_found_when_the_contract_is_read(tmp_path, fields, words):
    with pytest.raises(InvalidContract, match=words):
        loaded(tmp_path, fields)


def test_a_check_that_an_older_thing_could_satisfy_gets_a_warning(tmp_path):
    [warning] = loaded(tmp_path, {"check": {"get": URL, "select": "[?a == 'b']"}}).warnings
    assert "there already" in warning.cause


def test_without_a_before_its_placeholder_is_text_in_every_place(tmp_path):
    [warning] = loaded(tmp_path, {"undo": {"run": ["jq", "{before}"]}}).warnings
    assert "stays text" in warning.cause
    assert references('f"{before}"') == []
    assert render_url(f"{URL}?f={{before[0]}}", {}) == f"{URL}?f={{before[0]}}"


async def test_a_contract_without_these_fields_is_stored_and_run_as_it_was(tmp_path):
    file = loaded(tmp_path, {"do": {"run": ["echo", "{before}"]}}, instructions="See {before}.")
    stored = file.contract.dump()["actions"]["a"]
    assert "before" not in stored
    assert "select" not in stored["do"]
    tool, call = await about_to_send(stored, tmp_path, text="")
    assert (await tool.run(call)).text == "{before}"
