import asyncio
import re

import pytest
from fastapi.routing import iter_route_contexts
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from perdure.client.access.sign_ins import SignIns
from perdure.gateway.http import middleware
from perdure.gateway.http.errors import ApiError
from perdure.gateway.http.rate_limits import RateLimiter
from tests.support.api_client import Api, refusal
from tests.support.conversations import converse
from tests.support.http_server import serving
from tests.support.model_server import call, say

OPEN_TO_ALL = re.compile(r"/(healthz|readyz)$|/sign-in($|/)|/static/|/hooks/")
FOR_AUTHORS = re.compile(r"/new-job/|/jobs/{name}/")
BUTTONS = {"/grants/{grant}": "revoke", "/jobs/{name}": "run", "/jobs/{name}/plan": "apply"}
BODIES = {
    "resolve": {"happened": True},
    "answer": {"text": "Yes"},
    "reject": {"why": "No"},
    "messages": {"text": "Hi"},
}
EXAMPLES = 6


def routes_of(app):
    found = [(m, r.path) for r in iter_route_contexts(app.routes) for m in r.methods or ["GET"]]
    assert {("POST", "/v1/runs"), ("GET", "/openapi.json")} <= {*found}
    return found


def filled(path, **ids):
    return re.sub(r"{(\w+).*?}", lambda name: ids.get(name[1], "0123abcd"), path)


@pytest.fixture
def own_server(home):
    """On a home of its own, whose service is not running."""
    with serving(home.env) as running:
        yield running


def token_on(user, home, *options):
    user.env = home.env
    return user.json("tokens", "create", *options)


def test_every_route_needs_a_token_before_it_says_anything_else(own_server):
    guarded = [(m, filled(p)) for m, p in routes_of(own_server.app) if not OPEN_TO_ALL.match(p)]
    unrouted = [("GET", "/v1/nothing"), ("PUT", "/v1/runs"), ("GET", "/docs"), ("PUT", "/inbox")]
    for token in (None, "pdr_guessed"):
        with Api(own_server.url, token) as stranger:
            for method, path in guarded + unrouted:
                said = stranger.request(method, path, content=b"{")
                assert said.status_code == 401, (method, path)
            assert refusal(stranger.get("/v1/runs")) == (401, "unauthorized")


def test_no_route_reaches_another_principals_things_or_beyond_its_scope(user, served, api):
    converse(
        user.model,
        {"Go": [call("write_file", path="a", content="b"), call("clarify", question="?")]},
    )
    user.apply()
    me, other = api(), api(name=f"{user.name}-2")
    session = me.do("sessions")["id"]
    run = me.do(f"sessions/{session}/messages", text="Go")["id"]
    [approval] = me.until(run, "waiting")["approvals"]
    ids = {"run": run, "session": session, "name": "job", "approval": approval["id"]}
    ids["effect"] = approval["effect"]
    reader, runner = api("--scope", "read"), api("--scope", "run")

    for method, path in routes_of(served.app):
        if path.startswith("/v1/") and "{model}" not in path:
            url, body = filled(path, **ids), BODIES.get(path.rpartition("/")[2])
            if "{" in path:
                assert refusal(other.request(method, url, json=body)) == (404, "not_found"), path
            elif method == "GET" and path != "/v1/models":
                assert other.get(url).json() == [], path
            weak = runner if method == "GET" else reader
            assert refusal(weak.request(method, url, json=body)) == (403, "forbidden"), path
    sign_ins = SignIns(served.client.acting_as(f"{user.name}-2"))
    other.post(asyncio.run(sign_ins.link(served.url)).url, data={"attempt": "0" * 64})
    form = {"csrf": re.search(r'name="csrf" value="(\w+)"', other.get("/inbox").text)[1]}
    for method, path in routes_of(served.app):
        if "{" in path and not (path.startswith("/v1/") or OPEN_TO_ALL.match(path)):
            data = form | {"do": BUTTONS.get(path, "")}
            status = other.request(method, filled(path, **ids), data=data).status_code
            assert status == (403 if FOR_AUTHORS.match(path) else 404), path
    assert other.get(f"/v1/effects?run={run}").status_code == 404
    assert other.post("/v1/runs", json={"contract": "job"}).status_code == 404
    assert me.read("approvals") == [approval]
    me.do(f"sessions/{session}/stop")


def test_bad_requests_get_a_cause_and_a_fix(user, api):
    user.apply(inputs={"n": {"type": "number", "default": 0}})
    me = api()
    start = '{"contract": "job", "inputs": {"n": %s}}'
    for body, status in {
        "{": 400,
        b"\xff\xfe\xfd": 400,
        start % ("[" * 100_000): 400,
        start % ("[" * 100 + "]" * 100): 400,
        start % ("9" * 400): 400,
        start % ("9" * 5000): 400,
        start % "1e999": 400,
        start % "NaN": 400,
        start % r'"\ud800\u0000"': 422,
        '{"contract": "job", "dryrun": true}': 422,
        r'{"contract": "\ud800\u0000"}': 404,
        '{"contract": "/etc/job.yaml"}': 404,
        " " * (middleware.MEGABYTE + 1): 413,
    }.items():
        said = me.post("/v1/runs", content=body)
        assert said.status_code == status, body[:60]
        assert said.json()["error"]["cause"]
    for path, status in {
        "runs/a%00": 400,
        "runs?contract=%00": 400,
        "runs/%ED%A0%80": 404,
        f"runs?limit={10**30}": 422,
        f"runs?cursor={'9' * 17}-0": 200,
        "sessions?profile=../x": 404,
    }.items():
        assert me.get(f"/v1/{path}").status_code == status, path
    assert refusal(me.put("/v1/runs")) == (405, "method_not_allowed")
    assert refusal(me.post("/v1/runs?dry_run=true", json={"contract": "job"})) == (422, "invalid")
    assert me.read("runs") == []

    def chunked(megabytes):
        return (b" " * middleware.MEGABYTE for _ in range(megabytes))

    assert refusal(me.post("/v1/runs", content=chunked(2))) == (413, "too_large")
    signed = {"X-Hub-Signature-256": "sha256=0"}
    assert me.post("/hooks/job", content=chunked(25), headers=signed).status_code == 401
    assert me.post("/hooks/job", content=chunked(26), headers=signed).status_code == 413


def test_rates_are_limited_for_each_token_and_for_bad_ones(user, home, own_server, monkeypatch):
    monkeypatch.setattr(middleware, "FAILURES_PER_MINUTE", 1)
    first, second = (token_on(user, home)["token"] for _ in range(2))
    user.cli("config", "set", "serve.requests_per_minute", "1")
    for token, status in (("pdr_wrong", 401), (first, 200), (second, 200)):
        with Api(own_server.url, token) as caller:
            assert caller.get("/v1/runs").status_code == status
            assert refusal(said := caller.get("/v1/runs")) == (429, "rate_limited")
            assert 0 < int(said.headers["Retry-After"]) <= 60


def test_an_allowance_comes_back_evenly():
    buckets = RateLimiter(iter([0, 0, 15, 30, 37.5]).__next__)
    waits = []
    for _ in range(5):
        try:
            buckets.take("token", 2, "requests")
            waits.append(0)
        except ApiError as refused:
            waits.append(int(refused.headers["Retry-After"]))
    assert waits == [0, 0, 15, 0, 23]


def test_without_temporal_or_the_store_it_is_unavailable(user, home, own_server, served):
    home.env |= user.model.env()
    with Api(served.url) as anyone:
        assert anyone.get("/readyz").json() == {"ok": True}
        assert [anyone.head(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    with Api(own_server.url, token_on(user, home)["token"]) as me:
        assert me.get("/healthz").json() == {"ok": True}
        assert refusal(me.get("/readyz")) == (503, "unavailable")
        said = me.post(f"/v1/sessions/{me.do('sessions')['id']}/messages", json={"text": "Hi"})
        assert (said.status_code, "perdure up" in said.text) == (503, True)
        with own_server.client.store.engine.begin() as connection:
            connection.exec_driver_sql("DROP TABLE tokens")
        said = me.get("/v1/runs")
        assert (said.status_code, str(home.path) in said.text) == (503, False)


def test_schemathesis_finds_no_server_error(user, served, api):
    import schemathesis  # Here, or every pytest process would spend a second on it.
    from schemathesis.checks import not_a_server_error
    from schemathesis.specs.openapi.checks import response_schema_conformance

    user.model.respond = lambda _: say("Done.")
    user.apply()
    me = api()
    run, session = me.do("runs", contract="job")["id"], me.do("sessions")["id"]
    me.until(run, "succeeded")
    schema = schemathesis.openapi.from_dict(me.get("/openapi.json").json())
    # Ids that exist, or nothing would get past the look-up. A deletion would take a minute.
    known = {"run": run, "session": session, "name": "job"}

    for operation in (each.ok() for each in schema.get_all_operations()):
        modes = schemathesis.GenerationMode
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in modes])

        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(cases, st.booleans())
        def survives(case, with_known_ids):
            if with_known_ids and case.method != "DELETE":
                case.path_parameters = {
                    name: known.get(name, value)
                    for name, value in (case.path_parameters or {}).items()
                }
            said = case.call(base_url=served.url, headers={"Authorization": f"Bearer {me.token}"})
            assert said.status_code != 429
            case.validate_response(said, checks=[not_a_server_error, response_schema_conformance])

        survives()
