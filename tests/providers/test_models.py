import json
import math
import subprocess
import sys

import genai_prices
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.messages import Message, TokenUsage, ToolCall
from perdure.providers.base import ModelRequest
from perdure.providers.models import estimate_tokens, resolve
from perdure.providers.prices import find_listing, listed_rates


@pytest.fixture
def model(tmp_path):
    def make(name, stated=None, **env):
        config = {"models": {name: stated}} if stated else {}
        (tmp_path / "config.yaml").write_text(json.dumps(config))
        return resolve(name, Settings({"PERDURE_HOME": str(tmp_path), **env}))

    return make


@pytest.mark.parametrize(
    ("name", "said"),
    [
        (None, "perdure config set model"),
        ("gpt-5", "provider/model"),
        ("openai/", "provider/model"),
        ("antropic/claude", "Did you mean `anthropic`?"),
        ("together/llama", "add it under `providers`"),
    ],
)
def test_a_wrong_name_comes_with_its_fix(model, name, said):
    with pytest.raises(UsageError) as caught:
        model(name)
    assert said in caught.value.fix


@pytest.mark.parametrize(
    ("provider", "at_home", "elsewhere"),
    [
        ("openai", "responses", "chat"),
        ("openai-chat", "chat", "chat"),
        ("openai-responses", "responses", "responses"),
    ],
)
def test_the_name_and_the_base_url_pick_the_wire_format(model, provider, at_home, elsewhere):
    assert model(f"{provider}/gpt-5").wire == at_home
    assert model(f"{provider}/gpt-5", OPENAI_BASE_URL="http://127.0.0.1/v1").wire == elsewhere


def test_the_default_model_is_used_and_only_its_first_slash_splits(model):
    chosen = model(None, PERDURE_MODEL="OpenAI/meta/Llama")
    assert (chosen.name, chosen.id) == ("openai/meta/Llama", "meta/Llama")
    assert {"OPENAI_API_KEY", "OPENAI_BASE_URL"} <= set(chosen.variables)


def test_resolving_imports_no_sdk(tmp_path):
    program = (
        "import sys; from perdure.config.settings import Settings;"
        "from perdure.providers.models import resolve;"
        "resolve('anthropic/claude-haiku-4-5', Settings()); resolve('openai/gpt-5', Settings());"
        "print(sorted({'openai', 'anthropic'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_an_unknown_model_is_unpriced_until_a_price_is_stated(model):
    unknown = model("anthropic/unheard-of")
    assert (unknown.priced, unknown.cost(TokenUsage(input_tokens=9))) == (False, 0)
    assert "`perdure config set models.anthropic/unheard-of.price IN,OUT`" in unknown.price_fix
    assert model("anthropic/unheard-of", {"price": {"input": 3, "output": 15}}).priced


def test_a_stated_price_wins_and_is_rounded_up_without_float_error(model):
    stated = model("openai/gpt-5", {"price": {"input": 0.07, "output": 2, "cache_read": 0}})
    assert stated.cost(TokenUsage(input_tokens=100)) == 7
    assert stated.cost(TokenUsage(input_tokens=1001, cache_read_tokens=1000, output_tokens=1)) == 3


def test_a_local_model_is_free(model):
    local = model("ollama/gpt-5")
    assert (local.priced, local.worst_cost(10**6, 10**6)) == (True, 0)


def test_a_known_service_behind_the_base_url_sets_the_price(model):
    assert not model("openai/deepseek-chat").priced
    assert model("openai/deepseek-chat", OPENAI_BASE_URL="https://api.deepseek.com/v1").priced


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.sampled_from(["anthropic/claude-sonnet-4-5", "openai/gpt-5.4", "openai/gpt-4o"]),
    *[st.integers(0, 200_000)] * 5,
)
def test_cost_is_the_listed_price_and_within_the_reservation(name, fresh, read, write, out, more):
    vendor, model_id = name.split("/")
    rates, size = listed_rates(find_listing(vendor, None, model_id)), fresh + read + write
    counts = {"input_tokens": size, "output_tokens": out}
    counts |= {"cache_read_tokens": read, "cache_write_tokens": write}
    listed = genai_prices.calc_price(genai_prices.Usage(**counts), model_id, provider_id=vendor)
    assert rates.cost(TokenUsage(**counts)) == math.ceil(listed.total_price * 10**6)
    assert rates.cost(TokenUsage(**counts)) <= rates.worst_cost(size, out)
    assert rates.worst_cost(size, out) <= rates.worst_cost(size + more, out)
    assert rates.worst_cost(size, out) <= rates.worst_cost(size, out + more)


@pytest.mark.parametrize(
    ("name", "stated", "fallback", "window", "cap"),
    [
        ("vllm/x", None, "", None, 8192),
        ("ollama/x", None, "", 32_768, 8192),
        ("ollama/x:120b-cloud", None, "", None, 8192),
        ("ollama/x", None, "4096", 4096, 1024),
        ("openai/gpt-4", None, "4096", 8192, 2048),
        ("openai/gpt-4o", {"max_output_tokens": 16000}, "", 128_000, 16000),
        ("openai/gpt-4o", {"max_output_tokens": 16000, "context_window": 8000}, "", 8000, 4000),
    ],
)
def test_the_output_cap_leaves_room_in_the_window(model, name, stated, fallback, window, cap):
    found = model(name, stated, PERDURE_CONTEXT_WINDOW=fallback)
    assert (found.context_window, found.max_output_tokens) == (window, cap)


@pytest.mark.parametrize(
    ("text", "least", "most"),
    [("the quick brown fox ", 4, 6), ("今天天气很好", 5, 9), ("x[i]={1:2};\n", 7, 12)],
)
def test_dense_text_is_not_counted_like_prose(text, least, most):
    written = ToolCall(id="a", name="write_file", arguments={"content": text * 100})
    for message in (Message.user(text * 100), Message(role="assistant", parts=(written,))):
        assert least * 100 <= estimate_tokens(ModelRequest("", [message], [], 1)) <= most * 100
