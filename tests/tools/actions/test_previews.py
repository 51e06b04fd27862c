"""An approver is shown the request or the command that an action then makes."""

import json

import pytest

from perdure.contracts.actions import Action
from perdure.tools.actions.tool import ActionTool
from tests.support.declared_tools import call_of

REFUND = {"customer": "{input.customer}", "amount": "{input.amount}", "reason": "{param.reason}"}


async def shown(tmp_path, do, **inputs):
    tool = ActionTool("refund", Action.model_validate({"params": {"reason": "string"}, "do": do}))
    inputs = {"customer": "C-17", "amount": 9000, **inputs}
    call = call_of(tool, tmp_path, {"reason": "a b"}, key="k1", inputs=inputs, T="hunter2-hunter2")
    return await tool.preview(call)


async def test_a_request_is_shown_with_its_headers_and_its_body(tmp_path):
    headers = {"Authorization": "Bearer {secret.T}", "X-Account": "{input.customer}"}
    do = {"post": "http://127.0.0.1/refunds", "headers": headers, "json": REFUND}
    head, body = (await shown(tmp_path, do)).split("\n\n")
    assert head.splitlines() == [
        "POST http://127.0.0.1/refunds",
        "Authorization: Bearer {secret.T}",
        "X-Account: C-17",
        "Idempotency-Key: k1",
        "Content-Type: application/json",
    ]
    assert json.loads(body) == {"customer": "C-17", "amount": 9000, "reason": "a b"}


@pytest.mark.parametrize(
    ("body", "sent"),
    [
        (
            {"form": {**REFUND, "token": "{secret.T}"}},
            "customer=C-17&amount=9000&reason=a+b&token={secret.T}",
        ),
        ({"body": "Pay {input.amount}\nto {input.customer}"}, "Pay 9000\nto C-17"),
    ],
)
async def test_every_kind_of_body_is_shown(tmp_path, body, sent):
    assert (await shown(tmp_path, {"post": "http://127.0.0.1/", **body})).endswith(f"\n\n{sent}")


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("{input.base}/r/{param.reason}", "http://127.0.0.1/r/a%20b"),
        ("http://{input.host}/r", "http://127.0.0.1:81/r"),
        ("{secret.T}/r/{param.reason}", "{secret.T}/r/a%20b"),
        ("{secret.T}", "{secret.T}"),
    ],
)
async def test_the_url_is_the_one_that_is_called(tmp_path, url, sent):
    text = await shown(tmp_path, {"post": url}, base="http://127.0.0.1/", host="127.0.0.1:81")
    assert text.splitlines()[0] == f"POST {sent}"


async def test_a_program_is_shown_with_its_variables(tmp_path):
    env = {"AMOUNT": "{input.amount}", "TOKEN": "{secret.T}"}
    text = await shown(tmp_path, {"run": ["refund", "{param.reason}"], "env": env})
    assert text.splitlines() == ["refund 'a b'", "AMOUNT=9000", "TOKEN={secret.T}"]
