"""Each provider at a stand-in, which answers only at the path that the real service has."""

import json
from urllib.parse import urlsplit

import pytest

from perdure.config import run_variables
from perdure.core.errors import UsageError
from perdure.core.messages import Message, ToolCall
from perdure.providers.base import ErrorClass
from perdure.providers.models import resolve
from perdure.registry.built_in import built_in
from tests.support.model_server import KEY, call, error, raw

CHAT, NEWER, OLDER = "/chat/completions", "max_completion_tokens", "max_tokens"
PROFILES = built_in("provider")
SERVICES = {
    "openrouter": ("OPENROUTER_API_KEY", f"/api/v1{CHAT}", OLDER),
    "nous": ("NOUS_API_KEY", f"/v1{CHAT}", OLDER),
    "gemini": ("GEMINI_API_KEY", f"/v1beta/openai{CHAT}", OLDER),
    "deepseek": ("DEEPSEEK_API_KEY", CHAT, OLDER),
    "xai": ("XAI_API_KEY", "/v1/responses", "max_output_tokens"),
    "groq": ("GROQ_API_KEY", f"/openai/v1{CHAT}", NEWER),
    "mistral": ("MISTRAL_API_KEY", f"/v1{CHAT}", OLDER),
    "ollama": ("OLLAMA_API_KEY", "/api/chat", "num_predict"),
    "lmstudio": ("LM_API_TOKEN", f"/v1{CHAT}", OLDER),
    "vllm": ("VLLM_API_KEY", f"/v1{CHAT}", NEWER),
    "llamacpp": ("LLAMA_API_KEY", f"/v1{CHAT}", OLDER),
    "azure": ("AZURE_OPENAI_API_KEY", "/openai/v1/responses", "max_output_tokens"),
    "azure-chat": ("AZURE_OPENAI_API_KEY", f"/openai/v1{CHAT}", NEWER),
    "bedrock": ("AWS_BEARER_TOKEN_BEDROCK", "/anthropic/v1/messages", OLDER),
    "vertex": (
        "VERTEX_ACCESS_TOKEN",
        "/v1/projects/p-1/locations/eu/publishers/anthropic/models/m@1:streamRawPredict",
        OLDER,
    ),
}
PLACES = {"AWS_REGION": "eu-west-1", "CLOUD_ML_REGION": "eu", "ANTHROPIC_VERTEX_PROJECT_ID": "p-1"}
FOREIGN = [
    Message.user("Go."),
    Message(role="assistant", parts=(ToolCall(id="abcDEF123", name="read_file"),), model="a/b"),
    Message.result("abcDEF123", "ok"),
    Message.user("Go on."),
]


@pytest.fixture
def at(converse, server):
    def make(provider):
        profile, (variable, path, _) = PROFILES[provider], SERVICES[provider]
        server.routes = {path: profile.wire}
        server.respond = "Hello."
        url = server.url + ("" if profile.root else urlsplit(profile.url).path)
        env = {"PERDURE_MODEL": f"{provider}/m@1", profile.url_variable: url, variable: KEY}
        return converse(env | PLACES)

    return make


def streamed(*events):
    lines = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
    return raw(lines, "text/event-stream")


@pytest.mark.parametrize("provider", SERVICES)
async def test_a_tool_round_trip_with_reasoning(at, server, provider):
    talk, server.key = at(provider), KEY
    server.script(call("read_file", path="a").thinking("Hm."), "Done.")
    await talk.step()

    assert (await talk.step()).message.text == "Done."
    limits = [request.body.get("options", request.body) for request in server.requests]
    assert [each[SERVICES[provider][2]] for each in limits] == [4000, 4000]
    assert "Hm." in json.dumps(server.requests[1].items)


@pytest.mark.parametrize("provider", SERVICES)
async def test_an_exported_key_is_masked_and_not_pinned(at, provider):
    settings = at(provider).settings
    pinned = run_variables.pin(resolve(None, settings).variables, (), settings)

    assert KEY not in json.dumps(pinned) + settings.masker().text(KEY)
    assert KEY in run_variables.to_share(pinned, settings).values()


@pytest.mark.parametrize("provider", [name for name, each in PROFILES.items() if each.suggested])
async def test_a_suggested_model_has_a_known_price(converse, provider):
    assert resolve(f"{provider}/{PROFILES[provider].suggested}", converse({}).settings).priced


async def test_gemini_gets_a_signature_on_a_call_that_another_model_made(at, server):
    talk = at("gemini")
    talk.messages = list(FOREIGN)
    signed = {"google": {"thought_signature": "its own"}}
    made = {"function": {"name": "read_file", "arguments": "{}"}, "extra_content": signed}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    choice = {"delta": {"tool_calls": [made]}, "finish_reason": "stop"}
    server.respond = streamed({"choices": [choice], "usage": usage})
    reply = await talk.step()
    await talk.ask()

    calls = [each for item in server.requests[1].items for each in item.get("tool_calls", ())]
    signatures = [each["extra_content"]["google"]["thought_signature"] for each in calls]
    assert signatures == ["skip_thought_signature_validator", "its own"]
    assert reply.usage.output_tokens == 105


async def test_deepseek_gets_a_reasoning_field_on_every_reply(at, server):
    talk = at("deepseek")
    talk.messages = FOREIGN
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "prompt_cache_hit_tokens": 8}
    choice = {"delta": {"content": "Hi."}, "finish_reason": "stop"}
    server.respond = streamed({"choices": [choice], "usage": usage})

    assert (await talk.ask()).usage.cache_read_tokens == 8
    assert server.requests[0].items[2]["reasoning_content"] == ""


async def test_mistral_gets_its_order_of_roles_its_ids_and_its_thinking(at, server):
    talk = at("mistral")
    talk.messages = list(FOREIGN)
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    made = {"id": "call_0", "function": {"name": "read_file", "arguments": "{}"}}
    choice = {"delta": {"content": [thought], "tool_calls": [made]}, "finish_reason": "tool_calls"}
    server.respond = streamed({"choices": [choice]})
    await talk.step()
    await talk.ask()

    sent = server.requests[1]
    assert [item["role"] for item in sent.items[3:6]] == ["tool", "assistant", "user"]
    assert sent.items[6]["content"] == [thought] and "stream_options" not in sent.body
    assert len(call_id := sent.items[7]["tool_call_id"]) == 9 and call_id.isalnum()


async def test_groqs_own_usage_is_read_and_a_spoilt_call_is_retried(at, server):
    talk = at("groq")
    choice = {"delta": {"content": "Hi."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    server.respond = streamed({"choices": [choice], "x_groq": {"usage": usage}})
    assert (await talk.ask()).usage.input_tokens == 10
    server.respond = error(400, "Failed to call a function.", code="tool_use_failed")
    assert (await talk.failure()).kind is ErrorClass.RETRY


async def test_bedrock_signs_with_an_access_key(at, server, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    talk = at("bedrock")
    del talk.env["AWS_BEARER_TOKEN_BEDROCK"]
    talk.env |= {"AWS_ACCESS_KEY_ID": "AKIDSTANDIN", "AWS_SECRET_ACCESS_KEY": KEY}
    await talk.ask()

    signature = server.requests[0].headers["authorization"]
    assert signature.startswith("AWS4-HMAC-SHA256 Credential=AKIDSTANDIN/")
    assert "/eu-west-1/bedrock-mantle/" in signature


async def test_a_cloud_that_cannot_sign_in_fails_as_credentials(at, server, tmp_path):
    talk = at("vertex")
    del talk.env["VERTEX_ACCESS_TOKEN"]
    talk.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(tmp_path / "gone.json")
    failure = await talk.failure()

    assert (failure.kind, server.requests) == (ErrorClass.CREDENTIALS, [])
    assert "gone.json was not found" in failure.message


@pytest.mark.parametrize(
    ("provider", "effort", "sent"),
    [
        ("groq", "high", {"reasoning_effort": "high"}),
        ("openrouter", "low", {"reasoning": {"effort": "low"}}),
        ("deepseek", "none", {"thinking": {"type": "disabled"}}),
        ("ollama", "none", {"think": False}),
        ("ollama", "xhigh", {"think": "high"}),
        ("xai", "low", {"reasoning": {"effort": "low"}}),
        ("bedrock", "none", {"thinking": {"type": "disabled"}}),
        ("vertex", "max", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "max"}}),
    ],
)
async def test_reasoning_effort_is_sent_as_each_wire_takes_it(at, server, provider, effort, sent):
    talk = at(provider)
    await talk.ask()
    talk.configure(reasoning_effort=effort)
    await talk.ask()

    without, body = (request.body for request in server.requests)
    assert body == without | sent


async def test_effort_is_a_thinking_budget_for_an_older_claude(converse, server):
    talk = converse(server.env("anthropic", "claude-sonnet-4-5"))
    talk.configure(reasoning_effort="low")
    server.respond = "Hello."
    await talk.ask()

    body = server.requests[0].body
    assert body["thinking"]["budget_tokens"] == 2048 and "output_config" not in body


async def test_an_own_provider_gets_its_own_key_and_no_other(converse, server, wire, monkeypatch):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(variable, "of-this-process")
    talk = converse({"PERDURE_MODEL": "mine/m", "MY_KEY": KEY})
    url = server.url + ("" if wire == "anthropic" else "/v1")
    mine = {"url": url, "wire": wire, "headers": {"X-Team": "a"}}
    server.respond = "Hello."
    for keyed in ({}, {"keys": "MY_KEY"}, {"keys": "MY_KEY", "key_header": "api-key"}):
        talk.write_config(providers={"mine": mine | keyed})
        await talk.ask()

    sent = [request.headers for request in server.requests]
    assert [(each.get("authorization"), each.get("api-key"), each["x-team"]) for each in sent] == [
        (None, None, "a"),
        (f"Bearer {KEY}", None, "a"),
        (None, KEY, "a"),
    ]
    assert "of-this-process" not in str(sent)
    assert not resolve(None, talk.settings).priced


async def test_a_plugin_adds_providers_and_replaces_none(converse, server):
    fields = {"url": f"{server.url}/v1", "prices": "free"}
    talk = converse({"PERDURE_MODEL": "acme/m"})
    for name, stated in {"acme": fields, "groq": fields, "broken": {"url": "nowhere"}}.items():
        source = f"def register(plugin):\n    plugin.provider({name!r}, {stated!r})\n"
        (talk.settings.folder("plugins") / f"adds_{name}.py").write_text(source)
    server.respond = "Hello."

    assert (await talk.ask()).message.text == "Hello."
    assert resolve("groq/m", talk.settings).profile == PROFILES["groq"]
    with pytest.raises(UsageError, match="no provider `broken`"):
        resolve("broken/m", talk.settings)


@pytest.mark.parametrize(
    ("stated", "said"),
    [({"wire": "chat"}, "has no address"), ({"keys": KEY}, "ends in KEY or TOKEN")],
)
async def test_a_wrong_provider_is_explained_and_shows_no_key(converse, stated, said):
    talk = converse({})
    talk.write_config(providers={"mine": stated})
    with pytest.raises(UsageError, match=said) as caught:
        resolve("mine/m", talk.settings)
    assert KEY not in str(caught.value)


async def test_openrouter_is_told_to_cache_for_claude_alone(at, server):
    talk = at("openrouter")
    await talk.ask()
    talk.env["PERDURE_MODEL"] = "openrouter/anthropic/claude-sonnet-5.5"
    await talk.ask(requires_call=True)

    other, claude = server.requests
    assert "cache_control" not in json.dumps(other.body)
    [prompt] = claude.items[0]["content"]
    assert claude.body["cache_control"] == prompt["cache_control"] == {"type": "ephemeral"}
    assert "tool_choice" not in claude.body


async def test_gemini_at_openrouter_finds_its_signature_at_the_second_step(at, server):
    talk = at("openrouter")
    talk.env["PERDURE_MODEL"] = "openrouter/google/gemini-3.8-flash"
    server.script(call("read_file").thinking("Hm."), "Done.")
    [made] = (await talk.step()).message.calls

    assert (await talk.ask()).message.text == "Done."
    assert server.requests[1].items[2]["reasoning_details"][0]["id"] == made.id
