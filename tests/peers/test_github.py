"""Holds the ready actions' requests, and the stand-in's answers, to GitHub's own description."""

import json
import re
import urllib.request
from contextlib import suppress
from dataclasses import replace
from urllib.error import HTTPError

import pytest
from jsonschema import Draft4Validator, ValidationError

from perdure.contracts.actions import Action
from perdure.integrations.github import actions
from perdure.tools.actions.tool import ActionTool
from tests.peers import github_description
from tests.support.declared_tools import call_of, claimed
from tests.support.github_server import GitHubServer
from tests.support.repository import Repository

pytestmark = pytest.mark.peers

TEXT = {"title": "Disk full", "body": "Since *Monday*."}


def _with_null(schema):
    """OpenAPI 3.0 says `nullable` where JSON Schema has a type."""
    if schema.get("nullable") is True:
        return {"anyOf": [{"type": "null"}, schema]}
    return schema


class Description:
    def __init__(self, text):
        self.document = json.loads(text, object_hook=_with_null)

    def check(self, exchange):
        """Returns the operation's id. Raises AssertionError or ValidationError."""
        operation, in_path = self._operation(exchange)
        parameters = {p["name"]: p for p in map(self._resolved, operation["parameters"])}
        for name, text in (in_path | exchange.query).items():
            assert name in parameters, f"{operation['operationId']} has no parameter {name}"
            schema = self._resolved(parameters[name]["schema"])
            self._validate(int(text) if schema.get("type") == "integer" else text, schema)
        if "requestBody" in operation or exchange.body:
            schema = operation["requestBody"]["content"][exchange.headers["content-type"]]["schema"]
            self._validate(exchange.json, schema)
            forms = schema.get("oneOf", [schema])
            named = {key for form in forms for key in form.get("properties", ())}
            assert exchange.json.keys() <= named, "GitHub would ignore a field"
        answer = self._resolved(operation["responses"][str(exchange.status)])
        if "content" in answer or exchange.answer is not None:
            self._validate(exchange.answer, answer["content"]["application/json"]["schema"])
        return operation["operationId"]

    def _operation(self, exchange):
        matches = [
            (item[method], dict(zip(re.findall(r"\{(.+?)\}", path), found.groups(), strict=True)))
            for path, item in self.document["paths"].items()
            if (method := exchange.method.lower()) in item
            and (found := re.fullmatch(re.sub(r"\{.+?\}", "([^/]+)", path), exchange.path))
        ]
        assert matches, f"GitHub has no {exchange.method} {exchange.path}"
        return min(matches, key=lambda match: len(match[1]))

    def _resolved(self, part):
        if "$ref" not in part:
            return part
        _, _, kind, name = part["$ref"].split("/")
        return self.document["components"][kind][name]

    def _validate(self, value, schema):
        Draft4Validator({**schema, "components": self.document["components"]}).validate(value)


@pytest.fixture(scope="module")
def description():
    assert github_description.file().exists(), "Run scripts/install-github-description first."
    return Description(github_description.file().read_text())


@pytest.fixture
def github(tmp_path):
    repo = Repository(tmp_path / "repo")
    repo.git("checkout", "-qb", "topic")
    repo.commit({"app.py": "new\n"})
    with GitHubServer() as github:
        github.host(repo.path)
        github.add_issue("It crashes", labels=["ui", "old"])
        github.add_comment(1, "Me too")
        github.largest_page = 1
        yield github


@pytest.mark.parametrize(
    ("define", "options", "arguments", "operations"),
    [
        (
            actions.label,
            {},
            {"number": 1, "label": "help wanted"},
            "list-labels-on-issue add-labels remove-label",
        ),
        (
            actions.comment,
            {},
            {"number": 1, "body": "Hello"},
            "list-comments create-comment get-comment delete-comment",
        ),
        (actions.issue, {}, TEXT, "list-for-repo create get update"),
        (actions.pull_request, {"head": "topic", "contract": "a"}, TEXT, "list create get update"),
    ],
)
async def test_every_call_of_a_ready_action(
    description, github, tmp_path, define, options, arguments, operations
):
    tool = ActionTool("act", Action.model_validate(define(**github.options, **options)))
    call = await claimed(tool, call_of(tool, tmp_path, arguments, GITHUB_TOKEN=github.token))
    assert await tool.check(call) is None
    await tool.run(call)
    await tool.undo(call, (await tool.check(call)).receipt, "undo")
    checked = {description.check(each).partition("/")[2] for each in github.requests}
    assert checked == set(operations.split())


def ask(github, method, path, body=None):
    headers = {"Authorization": f"Bearer {github.token}", "Content-Type": "application/json"}
    content = body and json.dumps(body).encode()
    request = urllib.request.Request(f"{github.base}/{path}", content, headers, method=method)
    with suppress(HTTPError):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
    return github.requests[-1]


def test_the_stand_ins_lists_and_errors(description, github):
    github.add_release("v1", "The first")
    github.merge(github.add_pull("Tidy up")["number"])
    for status, *request in [
        (200, "GET", "issues?state=all&labels=ui"),
        (200, "GET", "issues?state=closed"),
        (200, "GET", "pulls?state=closed&base=main"),
        (200, "GET", "releases"),
        (200, "GET", "releases/latest"),
        (404, "GET", "issues/9"),
        (404, "GET", "issues/9/comments"),
        (404, "GET", "issues/comments/9"),
        (404, "DELETE", "issues/1/labels/none"),
        (422, "POST", "issues/1/comments", {"body": "x" * 70_000}),
        (422, "POST", "pulls", {"title": "A", "head": "none", "base": "main"}),
        (422, "PATCH", "pulls/2", {"state": "open"}),
    ]:
        description.check(exchange := ask(github, *request))
        assert exchange.status == status
    github.remaining = 0
    description.check(exchange := ask(github, "POST", "issues", TEXT))
    assert (exchange.status, exchange.answer_headers["X-RateLimit-Remaining"]) == (403, 0)


def test_the_description_refuses_what_is_wrong(description, github):
    good = ask(github, "POST", "issues", TEXT)
    for wrong in [
        {"path": f"{good.path}s"},
        {"query": {"state": "open"}},
        {"body": b'{"body": "No title"}'},
        {"body": b'{"title": "A", "text": "B"}'},
        {"answer": {**good.answer, "number": None}},
    ]:
        with pytest.raises((AssertionError, ValidationError)):
            description.check(replace(good, **wrong))
