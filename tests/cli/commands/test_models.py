import pytest

from tests.support.home import Home
from tests.support.model_server import KEY, call, error, model_gone
from tests.support.terminal import on_a_terminal
from tests.support.user import User

LOOK_UP = call("look_up_code", door="front").with_usage(100, 10)


def repeat(request):
    return f"It is {request.tool_results[-1]}."


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    home.env = {name: home.env[name] for name in home.env if not name.endswith("_API_KEY")}
    yield home
    home.close()


@pytest.fixture
def user(home, model):
    """With no service, which these commands do not need."""
    return User(home, home.work, model)


def test_list_says_what_is_ready_and_what_is_in_use(user):
    user.cli("config", "set", "fallbacks", "[groq/llama-3.3-70b-versatile, nowhere/m]")
    found = {each["name"]: each for each in user.json("models", "list")}

    assert (found["openai"]["ready"], found["openai"]["keys"]) == (True, ["OPENAI_API_KEY"])
    [default] = found["openai"]["models"]
    assert (default["uses"], default["price"]) == (["default"], {"input": 2, "output": 8})
    assert "GROQ_API_KEY is not set" in found["groq"]["problem"]
    assert "no provider `nowhere`" in found["nowhere"]["problem"]
    shown = user.cli("models", "list").out
    assert "$2 in, $8 out" in shown and KEY not in shown and user.model.requests == []


@pytest.mark.parametrize(("wire", "provider"), [("chat", "openai"), ("anthropic", "anthropic")])
def test_a_provider_lists_its_own_models(user, wire, provider):
    user.model.offered, user.model.key = ["b", "models/a"], KEY
    user.env |= user.model.env(wire)
    names = [each["name"] for each in user.json("models", "list", provider)]
    assert names == [f"{provider}/a", f"{provider}/b"]

    user.model.key = "another"
    assert "HTTP 401" in user.cli("models", "list", provider, code=1).err


def test_a_trial_makes_a_round_trip_and_counts_it(user):
    user.model.script(LOOK_UP, repeat)
    trial = user.json("models", "test")

    assert (trial["ok"], trial["advice"], len(user.model.requests)) == (True, [], 2)
    assert trial["usage"]["input_tokens"] > 100 and trial["usage"]["usd"] > 0
    assert "A `usd` budget needs its price." in user.cli("models", "test", "openai/new").out


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ([error(401)], "perdure config set OPENAI_API_KEY"),
        ([error(402)], "Add credit"),
        ([error(404)], "perdure models list openai"),
        ([model_gone()], "has no such model"),
        (["1234"], "did not call the tool"),
        ([call("other")], "malformed"),
        ([LOOK_UP, "1234"], "did not use its result"),
    ],
)
def test_a_failed_trial_says_what_to_do(user, script, said):
    user.model.script(*script)
    assert said in user.cli("models", "test", code=1).out


def test_init_guides_to_a_model_and_saves_only_what_worked(home, model):
    model.key, model.offered = KEY, ["big", "small"]
    model.script(LOOK_UP, repeat)
    home.env["GROQ_BASE_URL"] = f"{model.url}/v1"
    shown = on_a_terminal(
        home,
        ["init"],
        *[("Provider: ", "grok"), ("Provider: ", "groq"), ("shown): ", "sk-mistyped"), ("]: ", "")],
        *[("Provider: ", "groq"), ("shown): ", KEY), ("Model: ", "2")],
    )

    assert "Nothing was saved." in shown and KEY not in shown and "sk-mistyped" not in shown
    assert home.settings.config().model == "groq/small"
    assert home.settings.dotenv() == {"GROQ_API_KEY": KEY}


def test_init_asks_for_a_workspace_and_offers_only_models_that_work(home, model):
    model.workspace = "wrkspc_01"
    model.offered = [
        {"id": "a-retired", "lifecycle": "retired"},
        {"id": "b-ending", "lifecycle": "deprecated", "retires_at": "2020-01-22T00:00:00Z"},
        {"id": "c-shut-down", "shutdown_date": "2020-12-11"},
        {"id": "d-ocr", "capabilities": {"completion_chat": False}},
        {
            "id": "e-plain",
            "architecture": {"output_modalities": ["text"]},
            "supported_parameters": [],
        },
        "text-embedding-3-small",
        "works",
    ]
    model.script(LOOK_UP, repeat)
    home.env["ANTHROPIC_BASE_URL"] = model.url
    dialogue = ("Provider: ", "anthropic"), ("shown): ", KEY), ("WORKSPACE_ID: ", "wrkspc_01")
    shown = on_a_terminal(home, ["init"], *dialogue, ("Model: ", "1"))

    assert "b-ending (shutdown: 2020-01-22)" in shown
    assert not any(name in shown for name in ("a-retired", "c-shut", "d-ocr", "e-plain", "embed"))
    assert home.settings.config().model == "anthropic/works"
    assert home.settings.dotenv()["ANTHROPIC_WORKSPACE_ID"] == "wrkspc_01"


def test_the_guide_can_be_skipped(home):
    assert "scripted model" in on_a_terminal(home, ["init"], ("Provider: ", ""))
    assert home.settings.config().model is None
