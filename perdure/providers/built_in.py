"""The providers that come with Perdure. Another one is one more row."""

from dataclasses import replace

from perdure.config.sections.models import Quirk
from perdure.providers.profiles import FREE_OF_CHARGE, Cloud, ProviderProfile


def _hosted(
    prefix: str, url: str, prices: str | None, suggested: str | None, *quirks: Quirk
) -> ProviderProfile:
    return ProviderProfile(
        wire="chat",
        url=url,
        url_variable=f"{prefix}_BASE_URL",
        key_variables=(f"{prefix}_API_KEY",),
        prices=prices,
        quirks=frozenset(quirks),
        suggested=suggested,
    )


def _local(prefix: str, port: int, key: str, *quirks: Quirk) -> ProviderProfile:
    profile = _hosted(prefix, f"http://localhost:{port}/v1", FREE_OF_CHARGE, None, *quirks)
    return replace(profile, key_variables=(key,), needs_key=False, root="/v1")


_OPENAI = ProviderProfile(
    wire="responses",
    url="https://api.openai.com/v1",
    url_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
    header_variables={
        "OpenAI-Organization": "OPENAI_ORG_ID",
        "OpenAI-Project": "OPENAI_PROJECT_ID",
    },
    prices="openai",
    wire_elsewhere="chat",
    suggested="gpt-6.2-sol",
)

_AZURE = ProviderProfile(
    wire="responses",
    url="",
    url_variable="AZURE_OPENAI_ENDPOINT",
    key_variables=("AZURE_OPENAI_API_KEY",),
    root="/openai/v1",
    prices="azure",
)

_BEDROCK = Cloud(
    "bedrock",
    library="boto3",
    variables={
        "region": "AWS_REGION",
        "profile": "AWS_PROFILE",
        "access_key": "AWS_ACCESS_KEY_ID",
        "secret_key": "AWS_SECRET_ACCESS_KEY",
        "session_token": "AWS_SESSION_TOKEN",
    },
    required=("region",),
)

_VERTEX = Cloud(
    "vertex",
    library="google.auth",
    variables={
        "project": "ANTHROPIC_VERTEX_PROJECT_ID",
        "region": "CLOUD_ML_REGION",
        "file": "GOOGLE_APPLICATION_CREDENTIALS",
    },
    required=("project", "region"),
    regional_urls={
        "global": "https://aiplatform.googleapis.com/v1",
        "us": "https://aiplatform.us.rep.googleapis.com/v1",
        "eu": "https://aiplatform.eu.rep.googleapis.com/v1",
    },
)

# `max_tokens` is stated wherever the newer name may be ignored, which would lift the output cap.
PROFILES = {
    "anthropic": ProviderProfile(
        wire="anthropic",
        url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        header_variables={"anthropic-workspace-id": "ANTHROPIC_WORKSPACE_ID"},
        prices="anthropic",
        suggested="claude-sonnet-5-5",
    ),
    "openai": _OPENAI,
    "openai-chat": replace(_OPENAI, wire="chat"),
    "openai-responses": replace(_OPENAI, wire_elsewhere="responses"),
    "openrouter": _hosted(
        "OPENROUTER",
        "https://openrouter.ai/api/v1",
        "openrouter",
        "anthropic/claude-sonnet-5.5",
        "max_tokens",
        "nested_effort",
        "cache_control",
    ),
    "nous": _hosted("NOUS", "https://inference-api.nousresearch.com/v1", None, None, "max_tokens"),
    "gemini": _hosted(
        "GEMINI",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "google",
        "gemini-3.8-flash",
        "max_tokens",
        "thought_signatures",
    ),
    "deepseek": _hosted(
        "DEEPSEEK",
        "https://api.deepseek.com",
        "deepseek",
        "deepseek-flash",
        "max_tokens",
        "reasoning_content",
    ),
    "xai": replace(_hosted("XAI", "https://api.x.ai/v1", "x-ai", "grok-4.7"), wire="responses"),
    "groq": _hosted("GROQ", "https://api.groq.com/openai/v1", "groq", "openai/gpt-oss-120b"),
    "mistral": _hosted(
        "MISTRAL",
        "https://api.mistral.ai/v1",
        "mistral",
        "mistral-medium-latest",
        "max_tokens",
        "no_stream_options",
        "no_user_after_tool",
    ),
    "ollama": replace(_local("OLLAMA", 11434, "OLLAMA_API_KEY", "max_tokens"), wire="ollama"),
    "lmstudio": replace(
        _local("LMSTUDIO", 1234, "LM_API_TOKEN", "max_tokens"), truncating_server="lmstudio"
    ),
    "vllm": _local("VLLM", 8000, "VLLM_API_KEY"),
    "llamacpp": _local("LLAMACPP", 8080, "LLAMA_API_KEY", "max_tokens"),
    "azure": _AZURE,
    "azure-chat": replace(_AZURE, wire="chat"),
    "bedrock": ProviderProfile(
        wire="anthropic",
        url="https://bedrock-mantle.{region}.api.aws/anthropic",
        url_variable="ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
        needs_key=False,
        prices="aws",
        cloud=_BEDROCK,
        suggested="anthropic.claude-sonnet-5-5",
    ),
    "vertex": ProviderProfile(
        wire="anthropic",
        url="https://{region}-aiplatform.googleapis.com/v1",
        url_variable="ANTHROPIC_VERTEX_BASE_URL",
        key_variables=("VERTEX_ACCESS_TOKEN",),
        needs_key=False,
        prices="google",
        cloud=_VERTEX,
        suggested="claude-sonnet-5-5",
    ),
}
