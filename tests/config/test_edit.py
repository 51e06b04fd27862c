from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from perdure.config.edit import set_value, unset_value
from perdure.config.env_file import parse_env, with_variable
from perdure.config.sections.models import Price
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.text import decode


@pytest.fixture
def settings(tmp_path):
    return Settings({"PERDURE_HOME": str(tmp_path)})


@pytest.mark.parametrize("price", ["3,15", "$3, $15", "{input: 3, output: 15}"])
def test_a_model_name_keeps_its_dots_and_slashes(settings, price):
    set_value(settings, "models.router/openai/gpt-4.1.price", price)
    set_value(settings, "models.router/openai/gpt-4.1.price.input", "2.5")
    assert settings.config().models["router/openai/gpt-4.1"].price == Price(input=2.5, output=15)
    unset_value(settings, "models.router/openai/gpt-4.1.price")
    assert settings.config_file.read_text() == ""


def test_comments_survive_every_edit(settings):
    settings.config_file.write_text("# top\n")
    set_value(settings, "model", "a/b")
    assert settings.config_file.read_text() == "# top\nmodel: a/b\n"
    settings.config_file.write_text("# top\nmodel: a/b\n# window\ncontext_window: 1 # small\n")
    set_value(settings, "context_window", "2")
    unset_value(settings, "model")
    assert settings.config_file.read_text() == "# top\n# window\ncontext_window: 2 # small\n"


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("modle", "a/b", "Did you mean `model`"),
        ("openai_api_key", "x", "UPPER_CASE"),
        ("model", "gpt", "provider/model"),
        ("context_window", "lots", "whole number"),
        ("context_window", "[", "bracket|fit"),
        ("models.a/b.prise", "1,2", "Did you mean `price`"),
        ("models.a/b.price.input", "3", "both prices at once"),
        ("models.a/y.timeout", "9", "anchor"),
        ("PERDURE_MODEL", "gpt", "provider/model"),
        ("PERDURE_HOME", "/x", "Export it"),
        ("KEY", " ", "empty"),
        pytest.param("KEY", "x" * 2**20, "1 MB", id="large"),
    ],
)
def test_a_wrong_change_is_refused_and_writes_nothing(settings, key, value, words):
    before = "models:\n  a/x: &same {timeout: 5}\n  a/y: *same\n"
    settings.config_file.write_text(before)
    with pytest.raises(UsageError, match=words):
        set_value(settings, key, value)
    assert settings.config_file.read_text() == before
    assert not settings.env_file.exists()


def test_one_of_two_mistakes_can_be_mended(settings):
    settings.config_file.write_text("model: bare\ncontext_window: lots\n")
    set_value(settings, "model", "a/b")
    unset_value(settings, "context_window")
    assert settings.config().model == "a/b"


def test_a_variable_is_replaced_in_place(settings):
    settings.env_file.write_text("# keys\n\nexport A=1\nB='x'  # kept\nA=2\nC=3")
    set_value(settings, "A", "new")
    assert unset_value(settings, "C") == settings.env_file
    assert unset_value(settings, "C") is None
    assert settings.env_file.read_text() == "# keys\n\nexport A=new\nB='x'  # kept\n"


@hypothesis_settings(derandomize=True, database=None, deadline=None)
@given(st.text("a #$'\"\\\r\n=é\u201c", min_size=1))
def test_any_value_comes_back_as_it_was_set(value):
    text = decode(with_variable("B=1", "A", value).encode())
    assert parse_env(text, ".env") == {"B": "1", "A": value}


def test_changes_made_at_once_are_all_kept(settings):
    names = [f"K{n}" for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: set_value(settings, name, "v"), names))
    assert sorted(settings.dotenv()) == names


def test_a_linked_file_stays_a_link(settings, tmp_path):
    settings.config_file.symlink_to(tmp_path / "dotfile.yaml")
    set_value(settings, "model", "a/b")
    assert (tmp_path / "dotfile.yaml").read_text() == "model: a/b\n"
