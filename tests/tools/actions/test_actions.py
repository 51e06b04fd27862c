import asyncio
import json
import sys
from urllib.parse import parse_qs

import pytest

from perdure.contracts.actions import Action
from perdure.tools.actions.tool import ActionTool
from perdure.tools.base import EffectClass, OutcomeUnknown, ToolError, ToolUnavailable, UndoKind
from tests.support.declared_tools import call_of, refusing_url
from tests.support.ticket_service import TicketService
from tests.support.waiting import eventually

AWKWARD = "a/b?c=d&e \"f\" 'g' $(touch ran) `touch ran`; {secret.T} <é>"
ECHO = [sys.executable, "-Sc", "import sys, json; print(json.dumps(sys.argv[1:]))"]


@pytest.fixture
def service():
    with TicketService() as service:
        yield service


def action(**fields):
    return ActionTool("act", Action.model_validate(fields))


def opener(service, **fields):
    usual = {
        "params": {"title": {"default": "Disk full"}},
        "do": {"post": f"{service.url}/tickets", "json": {"title": "{param.title}"}},
        "check": {"get": f"{service.url}/by-key/{{key}}"},
        "undo": {"delete": f"{service.url}/tickets/{{result.id}}"},
    }
    return action(**usual | fields)


async def error_of(awaitable):
    with pytest.raises((ToolError, OutcomeUnknown)) as raised:
        await awaitable
    return raised.value


@pytest.mark.parametrize(
    ("fields", "effect", "undo"),
    [
        ({"undo": {"run": ["x"]}}, "opaque", "opaque"),
        ({"undo": {"delete": "{input.u}"}}, "opaque", "keyed"),
        ({"undo": {"post": "{input.u}"}, "check": {"run": ["x"]}}, "checkable", "checkable"),
        ({"undo": {"run": ["x"]}, "check": {"run": ["x"]}, "idempotent": True}, "keyed", "keyed"),
    ],
)
def test_the_class_follows_from_what_is_declared(fields, effect, undo):
    traits = action(do={"run": ["x"]}, **fields).traits
    assert (traits.effect_class, traits.undo_class, traits.undo) == (
        effect,
        undo,
        UndoKind.DECLARED,
    )
    assert action(do={"get": "{input.u}"}).traits.effect_class is EffectClass.READ


async def test_an_action_is_done_once_found_and_undone(service, tmp_path):
    tool = opener(service, idempotent=True)
    call = call_of(tool, tmp_path)
    assert await tool.check(call) is None
    first, again = await tool.run(call), await tool.run(call)
    assert service.created == [{"title": "Disk full", "id": 1, "key": "key-1"}]
    assert first.receipt == again.receipt == (await tool.check(call)).receipt == service.created[0]
    await tool.undo(call, first.receipt, "undo-1")
    assert "already gone" in (await tool.undo(call, first.receipt, "undo-1")).text
    assert (service.open, len(service.undone)) == ([], 1)


@pytest.mark.parametrize(
    ("statuses", "fields", "kind"),
    [
        ([401, 403, 408, 429], {}, ToolUnavailable),
        ([301, 307, 308, 400, 404, 409, 422], {}, ToolError),
        ([302, 500, 503], {}, OutcomeUnknown),
        ([409], {"idempotent": True}, OutcomeUnknown),
        ([422], {"idempotent": True}, ToolError),
        ([500], {"read_only": True}, ToolUnavailable),
        ([404], {"read_only": True}, ToolError),
    ],
)
async def test_each_status_has_its_outcome(service, tmp_path, statuses, fields, kind):
    tool = opener(service, **fields)
    for status in statuses:
        service.fail("POST *", status, headers={"Location": "/plain/tickets"})
        error = await error_of(tool.run(call_of(tool, tmp_path)))
        assert (type(error), f"answered {status}" in str(error)) == (kind, True)
    assert service.created == []


async def test_a_key_in_progress_or_reused_leaves_it_unknown(service, tmp_path):
    tool, hold = opener(service, idempotent=True), service.hold("POST /tickets")
    first = asyncio.create_task(tool.run(call_of(tool, tmp_path)))
    await eventually(hold.reached.is_set)
    with pytest.raises(OutcomeUnknown, match="409"):
        await tool.run(call_of(tool, tmp_path))
    hold.release()
    await first
    with pytest.raises(OutcomeUnknown, match="422"):
        await tool.run(call_of(tool, tmp_path, {"title": "Other"}))
    assert len(service.created) == 1


async def test_a_time_out_is_unknown_since_the_receiver_may_still_act(service, tmp_path):
    await opener(service).check(call_of(opener(service), tmp_path))  # Pays for the imports.
    tool, hold = opener(service, timeout="2s"), service.hold("POST /tickets")
    with pytest.raises(OutcomeUnknown, match="2 s passed"):
        await tool.run(call_of(tool, tmp_path))
    hold.release()
    await eventually(lambda: service.created)


async def test_a_broken_connection_is_unknown_and_a_refused_one_is_not(service, tmp_path):
    service.drop("POST *")
    tool = opener(service)
    assert type(await error_of(tool.run(call_of(tool, tmp_path)))) is OutcomeUnknown
    with refusing_url() as url:
        tool = action(do={"post": url})
        assert type(await error_of(tool.run(call_of(tool, tmp_path)))) is ToolUnavailable


@pytest.mark.parametrize(
    ("status", "body", "headers"),
    [
        (303, b"", {"Location": "/tickets/1"}),
        (201, b'{"id', {"Content-Length": "99"}),
        (200, b"1" * 5_000_001, {}),
        (200, b'{"id": NaN, "x": ', {}),
        (202, {"queued": True}, {}),
    ],
    ids=["see other", "cut off", "too large", "not JSON", "no id"],
)
async def test_a_success_with_no_use_as_a_receipt_is_undone_through_the_check(
    service, tmp_path, status, body, headers
):
    service.fail("POST *", status, after=True, body=body, headers=headers)
    tool = opener(service)
    call = call_of(tool, tmp_path)
    await tool.undo(call, (await tool.run(call)).receipt, "undo-1")
    assert (len(service.created), service.open) == (1, [])


async def test_a_large_receipt_keeps_what_the_undo_needs(service, tmp_path):
    tool = opener(service)
    result = await tool.run(call_of(tool, tmp_path, {"title": "x" * 300_000}))
    assert result.receipt == {"id": 1}


async def test_an_undo_without_a_receipt_says_what_it_could_do(service, tmp_path):
    tool = opener(service)
    call = call_of(tool, tmp_path)
    assert "nothing to undo" in (await tool.undo(call, None, "undo-1")).text
    service.fail("GET *", 500)
    assert type(await error_of(tool.undo(call, None, "undo-1"))) is ToolUnavailable
    with pytest.raises(ToolError, match=r"needs `\{result.id\}`.*no check"):
        await opener(service, check=None).undo(call, None, "undo-1")


async def test_an_undo_is_sent_under_its_own_key(service, tmp_path):
    undo = {"post": f"{service.url}/tickets/{{result.id}}/close", "json": ["{key}", "{run}"]}
    tool = opener(service, undo=undo)
    call = call_of(tool, tmp_path)
    await tool.undo(call, (await tool.run(call)).receipt, "undo-1")
    assert (service.requests[-1].key, service.requests[-1].json) == ("undo-1", ["key-1", "run-1"])


@pytest.mark.parametrize("status", [302, 400, 401, 500])
async def test_a_check_that_cannot_tell_never_says_no(service, tmp_path, status):
    service.fail("GET *", status, headers={"Location": "/tickets"})
    tool = opener(service)
    with pytest.raises(OutcomeUnknown, match=str(status)):
        await tool.check(call_of(tool, tmp_path))


async def test_credentials_serve_the_check_and_undo_of_their_own_origin_only(service, tmp_path):
    with TicketService(token="hunter2") as guarded:
        do = {"post": f"{guarded.url}/tickets", "headers": {"Authorization": "Bearer {secret.T}"}}
        tool = opener(guarded, do=do)
        call = call_of(tool, tmp_path, T="hunter2\n")
        await tool.run(call)
        await tool.undo(call, None, "undo-1")
        await opener(service, do=do).check(call)
    assert len(guarded.undone) == 1
    assert service.requests[0].headers["Authorization"] is None


async def test_a_secret_is_read_at_each_use_and_never_shown(service, tmp_path):
    do = {"post": f"{service.url}/tickets?t={{secret.T}}&q={{param.title}}"}
    tool = opener(service, do=do, idempotent=True)
    call = call_of(tool, tmp_path)
    shown = await tool.preview(call)
    assert shown.startswith(f"POST {service.url}/tickets?t={{secret.T}}&q=Disk%20full\n")
    with pytest.raises(ToolError, match="perdure config set T"):
        await tool.prepare(call)
    assert type(await error_of(tool.run(call))) is ToolUnavailable  # It might be a resend.
    (call.tool_env.settings.folder() / ".env").write_text("T=hunter2-hunter2")
    service.fail("POST *", 400, body=b"x" * 1993 + b"hunter2-hunter2" + b"x" * 9000)
    error = str(await error_of(tool.run(call)))
    assert service.requests[0].query.startswith("t=hunter2-hunter2&")
    assert "hunter2" not in error
    assert len(error) < 2100


@pytest.fixture
def sent(service, tmp_path):
    async def send(value=AWKWARD, path="/tickets", **do):
        service.fail("POST *", 200)
        params = {"v": "string", "n": {"default": 3}, "absent": {"required": False}}
        tool = action(params=params, do={"post": service.url + path, **do})
        await tool.run(call_of(tool, tmp_path, {"v": value}))
        return service.requests[-1]

    return send


async def test_values_stay_values_wherever_they_land(sent):
    fields = {"v": "{param.v}", "n": "{param.n}", "absent": "{param.absent}"}
    request = await sent(path="/x/{param.v}?q={param.v}", json={**fields, "in": [fields]})
    assert (request.path.count("/"), parse_qs(request.query)) == (2, {"q": [AWKWARD]})
    assert request.json == {"v": AWKWARD, "n": 3, "in": [{"v": AWKWARD, "n": 3}]}
    form = (await sent(form=fields)).body.decode()
    assert parse_qs(form, keep_blank_values=True) == {"v": [AWKWARD], "n": ["3"]}


async def test_a_raw_body_is_escaped_by_its_content_type(sent):
    def typed(kind, body):
        return sent(headers={"content-type": kind}, body=body)

    request = await typed("application/json", '{"a": "\\"{param.v}", "b": {param.v}}')
    assert request.json == {"a": f'"{AWKWARD}', "b": AWKWARD}
    request = await typed("application/x-www-form-urlencoded", "a={param.v}")
    assert parse_qs(request.body.decode()) == {"a": [AWKWARD]}
    assert (await typed("text/xml", "<a>{param.v}</a>")).body.count(b"<") == 2
    assert (await sent(body="{param.v}")).body.decode() == AWKWARD


async def test_a_value_cannot_add_a_header(sent, service):
    with pytest.raises(ToolError, match="X-Note must be one line"):
        await sent("a\r\nX-Admin: 1", headers={"X-Note": "{param.v}"})
    assert service.requests == []


def test_patterns_and_business_keys_see_the_arguments(tmp_path):
    params = {"urgent": "boolean", "tags": "array"}
    tool = action(params=params, do={"run": ["x"]}, once_per="{input.day}/{param.urgent}")
    call = call_of(tool, tmp_path, {"urgent": True, "tags": ["a"]}, inputs={"day": "mon"})
    assert tool.facets(call)[0].arguments == {"urgent": "true", "tags": '["a"]'}
    assert tool.once_per(call) == "mon/true"
    with pytest.raises(ToolError, match="`tags` is required"):
        tool.parse({"urgent": True})


async def test_a_program_runs_in_the_workspace_with_its_key(tmp_path):
    script = 'echo "$PERDURE_EFFECT_KEY {key} $T" >>log; echo \'{"id": 7}\'; echo careful >&2'
    step = {"run": ["sh", "-c", script], "env": {"T": "{secret.S}"}}
    tool = action(do=step, undo=step)
    call = call_of(tool, tmp_path, S="s")
    result = await tool.run(call)
    await tool.undo(call, result.receipt, "undo-1")
    assert (result.receipt, result.is_error, "careful" in result.text) == ({"id": 7}, False, True)
    assert (tmp_path / "log").read_text() == "key-1 key-1 s\nundo-1 key-1 s\n"


async def test_exit_codes_decide_for_do_check_and_undo(tmp_path):
    step = {"run": ["sh", "-c", "exit {param.code}"]}
    tool = action(params={"code": "integer"}, do=step, check=step, undo=step)
    zero, one, two = (call_of(tool, tmp_path, {"code": code}) for code in range(3))
    result = await tool.run(two)
    assert (result.is_error, result.text) == (True, "`sh` exited with code 2.")
    assert await tool.check(zero) is not None
    assert await tool.check(one) is None
    assert type(await error_of(tool.check(two))) is OutcomeUnknown
    assert type(await error_of(tool.undo(one, None, "undo-1"))) is ToolError


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"do": {"run": ["sleep", "60"]}, "timeout": "100ms"}, OutcomeUnknown),
        ({"do": {"run": ["sh", "-c", "kill -9 $$"]}}, OutcomeUnknown),
        ({"do": {"run": ["sleep", "60"]}, "timeout": "100ms", "read_only": True}, ToolError),
        ({"do": {"run": ["./missing"]}}, ToolError),
    ],
)
async def test_a_program_with_no_exit_code_is_not_done(tmp_path, fields, kind):
    tool = action(**fields)
    assert type(await error_of(tool.run(call_of(tool, tmp_path)))) is kind


@pytest.mark.parametrize("prefix", [[], ["env", "-i"]])
async def test_a_value_in_a_shell_script_stays_data(tmp_path, prefix):
    script = 'printf "%s|" {param.v} "<{param.v}>" \'{param.v}\' "$@"'
    tool = action(params={"v": "string"}, do={"run": [*prefix, "/bin/sh", "-ec", script, "x", "y"]})
    result = await tool.run(call_of(tool, tmp_path, {"v": AWKWARD}))
    assert result.text == f"{AWKWARD}|<{AWKWARD}>|{AWKWARD}|y|"
    assert not (tmp_path / "ran").exists()


async def test_a_value_cannot_become_an_option(tmp_path):
    params = {"v": "string", "n": {"default": -1}, "mode": {"enum": ["-a"], "default": "-a"}}
    for word in ("{param.v}", "{param.v}.txt"):
        with pytest.raises(ToolError, match="`v` cannot start with `-`"):
            action(params=params, do={"run": ["x"]}, undo={"run": ["x", word]}).parse({"v": "-f"})
    words = ["{param.n}", "{param.mode}", "--v={param.v}", "--", "{param.v}"]
    tool = action(params=params, do={"run": [*ECHO, *words]})
    result = await tool.run(call_of(tool, tmp_path, {"v": "-f x"}))
    assert json.loads(result.text) == ["-1", "-a", "--v=-f x", "--", "-f x"]


async def test_an_approver_sees_the_command_line_without_secrets(tmp_path):
    tool = action(params={"v": "string"}, do={"run": ["notify", "{secret.T}", "{param.v}"]})
    call = call_of(tool, tmp_path, {"v": "a b"}, T="hunter2")
    assert await tool.preview(call) == "notify {secret.T} 'a b'"
