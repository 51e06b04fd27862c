"""What comes with Perdure is found by scanning its folders."""

import subprocess
import sys
from pkgutil import resolve_name

import pytest

from perdure.config.schema import Config
from perdure.registry.built_in import built_in, modules_in, parts_of
from tests.plugins.conftest import documented

NEW_SERVICE = """
import perdure
from perdure.channels.chat.services import AddressForm, ChatService
from perdure.tools.web.search import WebSearch

class AcmeSearch(WebSearch):
    toolsets = ("web", "acme")

    def __init__(self):
        super().__init__()
        self.spec = self.spec.model_copy(update={"name": "acme_search"})

@perdure.tool(read_only=True)
def acme_status() -> str:
    return "fine"

def register(plugin):
    plugin.tool(acme_status)
    plugin.tool(AcmeSearch())
    plugin.chat(ChatService("acme", "acme_adapter:Acme", AddressForm("[a-z]+", "ROOM", "ops")))
"""
USING_IT = """
import sys
from pathlib import Path
import perdure.integrations
perdure.integrations.__path__.append(sys.argv[1])

from perdure.channels import check_target
from perdure.config.edit import set_value
from perdure.config.settings import Settings
from perdure.providers.models import resolve
from perdure.registry.built_in import is_taken
from perdure.tools.base import ToolEnvironment
from perdure.tools.tool_names import built_ins, expand
from perdure.tools.shell.process import owner_environment

settings = Settings({"PERDURE_HOME": sys.argv[1] + "/home", "NIMBUS_API_KEY": "k"})
set_value(settings, "channels.acme", "{}")
check_target("acme:ops", settings)
assert settings.config().channels.is_any_on and "acme_status" in built_ins()
assert expand("web") == ("web_search", "web_fetch", "acme_search")
assert expand("acme") == ("acme_search",) and is_taken("tool", "acme")
assert resolve("nimbus/big", settings).missing_credentials(settings) is None
assert "NIMBUS_API_KEY" not in owner_environment(ToolEnvironment(settings, Path(sys.argv[1])))

heavy = "sqlalchemy anthropic openai telegram slack_sdk discord nio imapclient apprise boto3 typer"
assert not set(heavy.split()) & set(sys.modules), set(heavy.split()) & set(sys.modules)
"""


def test_a_new_file_adds_a_tool_a_provider_or_a_chat_and_no_sdk_is_imported(tmp_path):
    (tmp_path / "nimbus.py").write_text(documented("NIMBUS"))
    (tmp_path / "acme.py").write_text(NEW_SERVICE)

    done = subprocess.run([sys.executable, "-c", USING_IT, tmp_path], capture_output=True)

    assert done.returncode == 0, done.stderr.decode()


def test_no_integration_adds_what_only_the_cli_would_look_for():
    kinds = {kind for m in modules_in("perdure.integrations") for kind, _ in parts_of(m).named}

    assert not kinds & {"command", "subcommand", "export format", "skill index"}


def test_each_export_format_names_a_function():
    assert all(callable(resolve_name(place)) for place in built_in("export format").values())


@pytest.mark.parametrize(
    ("stated", "problem"),
    [
        ({"channels": {"telgram": None}}, "Did you mean `telegram`?"),
        ({"channels": {"matrix": None}}, "homeserver"),
        ({"web": {"search": "bing"}}, "'searxng', 'brave' or 'tavily'"),
        ({"providers": {"mine": {"wire": "grpc"}}}, "'anthropic'"),
        ({"backends": {"b": {"type": "docker", "host": "h"}}}, "`docker` has no `host`"),
        ({"backends": {"b": {"type": "docker", "imag": "i"}}}, "Did you mean `image`?"),
        ({"backends": {"b": {"type": "ssh", "host": "h"}}}, "needs `host` and `folder`"),
        ({"backends": {"b": {"image": "i"}}}, "type"),
    ],
)
def test_a_setting_is_checked_against_what_is_registered(stated, problem):
    with pytest.raises(ValueError) as raised:
        Config.model_validate(stated)

    assert problem in str(raised.value)


def test_a_profile_keeps_the_homes_channels_and_backends():
    home = {
        "channels": {"slack": {}, "matrix": {"homeserver": "https://m.example"}},
        "backends": {"b": {"type": "docker", "cpus": 2}},
    }
    own = {"backends": {"b": {"type": "docker", "memory": "1g"}}}

    merged = Config.model_validate(home).overlaid(Config.model_validate(own))

    assert merged.channels.slack and merged.channels.matrix.homeserver == "https://m.example"
    assert (merged.backends["b"].cpus, merged.backends["b"].memory) == (2, "1g")
