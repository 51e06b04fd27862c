import os
import stat

import pytest

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError
from perdure.core.problems import InvalidFile


@pytest.fixture
def settings(tmp_path):
    return Settings({"PERDURE_HOME": str(tmp_path)})


def test_the_environment_wins_over_dotenv_and_that_over_config(settings):
    assert settings.config().model is None
    settings.config_file.write_text("model: a/file\ncontext_window: 32k\nmodels:\n")
    assert settings.config().model == "a/file"
    settings.env_file.write_text("PERDURE_MODEL=a/dotenv\n")
    assert settings.config().model == "a/dotenv"
    settings.environ["PERDURE_MODEL"] = "a/exported"
    assert (settings.config().model, settings.config().context_window) == ("a/exported", 32_000)


def test_a_wrong_override_names_its_variable(settings):
    settings.environ["PERDURE_CONTEXT_WINDOW"] = "big"
    with pytest.raises(UsageError, match="PERDURE_CONTEXT_WINDOW cannot be `big`"):
        settings.config()


def test_a_timeout_is_seconds_however_it_is_written(settings):
    settings.config_file.write_text("models: {a/b: {timeout: 2m}, a/c: {timeout: 45}}")
    assert [model.timeout for model in settings.config().models.values()] == [120, 45]


def test_every_mistake_in_config_is_reported_with_its_line(settings):
    settings.config_file.write_text(
        "modle: a/b\nmodels:\n  a/b:\n    price: {input: x, output: 1}\n"
    )
    with pytest.raises(InvalidFile) as caught:
        settings.config()
    first, second = caught.value.problems
    assert (first.line, first.fix) == (1, "Did you mean `model`?")
    assert (second.line, second.column) == (4, 20)


def test_a_replaced_key_holds_at_once_even_with_the_same_size_and_time(settings):
    for value in ("first-key", "other-key"):
        settings.env_file.write_text(f"A={value}\n")
        os.utime(settings.env_file, (1, 1))
        assert settings.get("A") == value
        assert settings.masker().text(value) == "[secret:A]"
    settings.env_file.unlink()
    assert settings.get("A") is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_dotenv_is_read_as_people_save_it(settings, encoding):
    text = "A=é$HOME${B}\r\n# clé de la météo\r\nexport B = 'x #y' # why\r\n"
    text += 'C="1\r\n2"\r\nEMPTY=\r\n'
    settings.env_file.write_bytes(text.encode(encoding))
    assert settings.dotenv() == {"A": "é$HOME${B}", "B": "x #y", "C": "1\n2"}


@pytest.mark.parametrize(
    "line",
    ["hunter22", "KEY: hunter22", 'KEY="hunter22', "KEY=\u201chunter22\u201d", "$env:K=hunter22"],
)
def test_a_bad_dotenv_line_is_named_and_never_shown(settings, line):
    settings.env_file.write_text(f"A=1\n\n{line}\n", encoding="utf-8")
    with pytest.raises(InvalidFile, match=r"\.env:3:1: ") as caught:
        settings.get("A")
    assert "hunter22" not in str(caught.value)


def test_secrets_are_masked_and_plain_settings_are_not(settings):
    url = "postgresql://me:hunter22@db/perdure"
    settings.env_file.write_text(f"ANY=stored\nPERDURE_MODEL=a/model\nPERDURE_DATABASE_URL={url}")
    settings.environ.update(X_TOKEN="exported", NAMED="by-name", EDITOR="editor")
    masked = settings.masker(["NAMED"]).text(f"stored a/model {url} exported by-name editor")
    assert masked == (
        "[secret:ANY] a/model [secret:PERDURE_DATABASE_URL] [secret:X_TOKEN] [secret:NAMED] editor"
    )


@pytest.mark.parametrize(("before", "after"), [(0o755, 0o700), (0o1777, 0o1777)])
def test_a_loose_home_is_tightened_unless_it_is_a_shared_folder(settings, before, after):
    settings.home.chmod(before)
    settings.env_file.write_text("A=1")
    settings.env_file.chmod(0o644)
    settings.folder()
    settings.get("A")
    assert stat.S_IMODE(settings.home.stat().st_mode) == after
    assert stat.S_IMODE(settings.env_file.stat().st_mode) == 0o600


@pytest.mark.parametrize("use", [Settings.folder, Settings.config, Settings.masker])
@pytest.mark.parametrize("home", ["file", "file/below"])
def test_a_home_that_cannot_be_a_folder_says_what_to_do(tmp_path, home, use):
    (tmp_path / "file").touch()
    with pytest.raises(PerdureError, match="Set PERDURE_HOME"):
        use(Settings({"PERDURE_HOME": str(tmp_path / home)}))
