import pytest

from perdure.providers.base import ErrorClass
from perdure.providers.models import resolve


async def test_a_key_changed_in_dotenv_holds_from_the_next_call(talk, server):
    variable = next(name for name in talk.env if name.endswith("_API_KEY"))
    del talk.env[variable]
    server.script("Hello.")
    for key in ("first-key", "second-key"):
        (talk.settings.folder() / ".env").write_text(f"{variable}={key}\n")
        await talk.ask()
        assert server.requests[-1].headers["authorization"] == f"Bearer {key}"


async def test_a_removed_key_stops_the_next_call(converse, server):
    talk = converse(server.env("anthropic"))
    server.script("Hello.")
    await talk.ask()
    del talk.env["ANTHROPIC_API_KEY"]
    failure = await talk.failure()
    assert (failure.kind, len(server.requests)) == (ErrorClass.CREDENTIALS, 1)
    assert "ANTHROPIC_API_KEY is not set" in failure.message


@pytest.mark.parametrize(("provider", "format_"), [("openai", "chat"), ("ollama", "ollama")])
async def test_a_local_server_needs_no_key_and_is_sent_none(
    converse, server, monkeypatch, provider, format_
):
    for variable in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID"):
        monkeypatch.setenv(variable, "of-this-process")
    url = {f"{provider.upper()}_BASE_URL": f"{server.url}/v1"}
    server.script("Hello.")
    await converse({"PERDURE_MODEL": f"{provider}/qwen3:8b", **url}).ask()
    [sent] = server.requests
    assert (sent.wire, sent.body["model"]) == (format_, "qwen3:8b")
    assert "authorization" not in sent.headers
    assert "of-this-process" not in str(sent.headers)


async def test_the_openai_organisation_and_project_are_sent(converse, server):
    server.script("Hello.")
    await converse(server.env("responses") | {"OPENAI_ORG_ID": "o", "OPENAI_PROJECT_ID": "p"}).ask()
    headers = server.requests[0].headers
    assert (headers["openai-organization"], headers["openai-project"]) == ("o", "p")


async def test_space_around_a_pasted_key_is_ignored(converse, server):
    server.key = "the-key"
    server.script("Hello.")
    reply = await converse(server.env("chat") | {"OPENAI_API_KEY": " the-key\n"}).ask()
    assert reply.message.text == "Hello."


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({}, "OPENAI_API_KEY is not set"),
        ({"OPENAI_BASE_URL": "https://api.openai.com/v1"}, "OPENAI_API_KEY is not set"),
        ({"OPENAI_API_KEY": "sk-…abc"}, "Copy the key again"),
        ({"OPENAI_BASE_URL": "localhost:8080"}, "OPENAI_BASE_URL is not a web address"),
        ({"OPENAI_BASE_URL": "http://localhost:port"}, "OPENAI_BASE_URL is not a web address"),
    ],
)
async def test_unusable_settings_are_explained_without_a_request(converse, env, said):
    settings = converse(env).settings
    assert said in resolve("openai/gpt-5", settings).missing_credentials(settings)
