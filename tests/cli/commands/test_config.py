import json
import os
import pty
import subprocess
import sys
import termios
import time

import pytest
from typer.testing import CliRunner

from perdure.cli.main import app
from perdure.config.edit import set_value
from perdure.config.settings import Settings
from perdure.core.errors import UsageError

COMMAND = [sys.executable, "-m", "perdure", "config"]


def config(*args, **options):
    return CliRunner().invoke(app, ["config", *args], catch_exceptions=False, **options)


def test_get_says_where_each_value_comes_from_and_masks_secrets(monkeypatch):
    config("set", "model", "a/b")
    config("set", "SHORT", "-pin")
    monkeypatch.setenv("OPENAI_API_KEY", "sk-exported")
    listed = json.loads(config("get", "--json").stdout)
    found = {item["key"]: (item["value"], item["source"]) for item in listed}
    assert found["model"] == ("a/b", "config.yaml")
    assert found["SHORT"] == ("[secret:SHORT]", ".env")
    assert found["OPENAI_API_KEY"] == ("[secret:OPENAI_API_KEY]", "environment")
    assert "[secret:SHORT]" in config("get").stdout
    assert config("get", "model").stdout == "a/b\n"


@pytest.mark.parametrize(
    ("args", "piped"), [(["KEY"], "a=b c\r\n"), (["KEY=a=b c"], None), (["KEY", "a=b c"], None)]
)
def test_a_secret_is_stored_and_not_printed(args, piped):
    assert "b c" not in config("set", *args, input=piped).output
    assert Settings().get("KEY") == "a=b c"
    config("unset", "KEY")
    assert json.loads(config("get", "KEY", "--json").stdout)["value"] is None


def test_set_warns_when_the_environment_hides_the_value(monkeypatch):
    monkeypatch.setenv("PERDURE_MODEL", "a/exported")
    assert "PERDURE_MODEL is set in the environment" in config("set", "model", "a/b").stderr


def test_a_value_typed_on_a_terminal_is_not_echoed():
    ours, theirs = pty.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen([*COMMAND, "set", "KEY"], start_new_session=True, **streams) as process:
        seen = b""
        while b"KEY:" not in seen:
            seen += os.read(ours, 1024)
        wait_until_silent(theirs)
        os.write(ours, b"hunter22\n")
        while b".env" not in seen:
            seen += os.read(ours, 1024)
    os.close(ours)
    os.close(theirs)
    assert (process.returncode, Settings().get("KEY")) == (0, "hunter22")
    assert b"hunter22" not in seen


def wait_until_silent(terminal):
    while termios.tcgetattr(terminal)[3] & termios.ECHO:
        time.sleep(0.01)


def test_a_wrong_key_exits_with_2_and_no_traceback():
    done = subprocess.run([*COMMAND, "set", "modle", "a/b"], capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == "error: There is no setting `modle`.\nDid you mean `model`?\n"


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("SSL_CERT_FILE", "missing.pem", "No such file"),
        ("SSL_CERT_FILE", __file__, "holds no certificate"),
        ("https_proxy", "socks4://me:hunter2@proxy", "HTTP, HTTPS or SOCKS5"),
        ("PATH", "/opt/bin", "no effect"),
        ("PERDURE_MODLE", "a/b", "PERDURE_MODEL"),
        ("PERDURE_AUTOSTART", "never", "`true` or `false`"),
    ],
)
def test_what_would_have_no_effect_is_refused(key, value, said):
    with pytest.raises(UsageError, match=said) as caught:
        config("set", key, value)
    assert "hunter2" not in str(caught.value) and not Settings().dotenv()


@pytest.mark.parametrize("key", ["HTTPS_PROXY", "TEMPORAL_ADDRESS", "serve.host"])
def test_a_profile_is_refused_what_holds_for_the_whole_home(key):
    with pytest.raises(UsageError, match="Leave out --profile"):
        set_value(Settings(profile="work"), key, "example.com")


def test_a_relative_path_is_stored_in_full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config("set", "GOOGLE_APPLICATION_CREDENTIALS", "key.json")
    config("set", "skills.folders", "[mine, ~/theirs]")
    config("set", "mcp.s", "{command: [x], cwd: tools}")
    assert Settings().get("GOOGLE_APPLICATION_CREDENTIALS") == f"{tmp_path}/key.json"
    assert Settings().config().skills.folders == (f"{tmp_path}/mine", "~/theirs")
    assert Settings().config().mcp["s"].cwd == f"{tmp_path}/tools"


def test_a_proxy_is_a_secret_only_with_a_password(monkeypatch):
    config("set", "no_proxy", "localhost")
    config("set", "HTTPS_PROXY", "me:hunter2@proxy:3128")
    assert Settings().masker().text("localhost me:hunter2@proxy:3128") == (
        "localhost [secret:HTTPS_PROXY]"
    )
    monkeypatch.setenv("https_proxy", "other:1")
    assert "https_proxy is set in the env" in config("set", "HTTPS_PROXY", "proxy:1").stderr


def test_set_says_what_a_running_service_will_not_follow(shared_home, monkeypatch):
    assert config("unset", "OTEL_SERVICE_NAME").stderr == ""
    monkeypatch.setenv("PERDURE_HOME", shared_home.env["PERDURE_HOME"])
    assert "when it starts. Run `perdure down`" in config("unset", "OTEL_SERVICE_NAME").stderr
    assert "started with TEMPORAL_ADDRESS exported" in config("unset", "TEMPORAL_ADDRESS").stderr
    assert config("unset", "HTTPS_PROXY").stderr == ""
