import re

import pytest

from perdure.service import login
from perdure.store import pairings
from perdure.store.database import Store
from tests.cli.commands.test_models import LOOK_UP, repeat
from tests.service.test_login import account
from tests.support.home import Home
from tests.support.telegram_server import TOKEN, TelegramServer
from tests.support.terminal import CTRL_C, on_a_terminal
from tests.support.user import User
from tests.support.waiting import wait_for

SKIP_THE_REST = ("Messenger: ", ""), ("login? [y/N]: ", "")


@pytest.fixture
def home(tmp_path):
    """With no service, and with no way to the real service manager."""
    home = Home(tmp_path, TZ="Asia/Tokyo", **account(tmp_path / "account"))
    yield home
    home.close()


@pytest.fixture
def owner(home, model):
    """Runs commands in this process, with no terminal and no model."""
    user = User(home, home.work, model)
    user.name, user.env = "owner", home.env
    return user


def configure(home, text):
    home.path.mkdir(mode=0o700, exist_ok=True)
    home.settings.config_file.write_text(text)


def test_a_bare_command_offers_it_and_it_finds_a_server_and_can_be_repeated(home, model):
    model.offered = ["text-embedding-3-small", "qwen"]
    model.script(LOOK_UP, repeat)
    home.env["VLLM_BASE_URL"] = f"{model.url}/v1"

    shown = on_a_terminal(
        home,
        [],
        *[("now? [Y/n]: ", ""), ("with 1 model. Use it? [Y/n]: ", ""), ("Model [qwen]: ", "")],
        *[("[Asia/Tokyo]: ", "berlin"), ("[Asia/Tokyo]: ", "Europe/Berlin"), *SKIP_THE_REST],
    )

    config, saved = home.settings.config(), home.settings.config_file.read_text()
    assert (config.model, config.timezone) == ("vllm/qwen", "Europe/Berlin")
    assert "Did you mean `Europe/Berlin`?" in shown and "Perdure is set up." in shown
    again = ("Keep it? [Y/n]: ", ""), ("[Europe/Berlin]: ", ""), *SKIP_THE_REST
    on_a_terminal(home, ["setup"], *again)
    assert home.settings.config_file.read_text() == saved and len(model.requests) == 2
    assert [each.name for each in home.path.iterdir() if each.name.startswith("store")] == []


def test_chat_offers_it_and_an_interrupt_keeps_the_finished_steps(home):
    dialogue = ("now? [Y/n]: ", "y"), ("Provider: ", ""), ("]: ", ""), ("Messenger: ", CTRL_C)

    shown = on_a_terminal(home, ["chat"], *dialogue, code=130)

    assert "To go on: perdure setup" in shown and "Traceback" not in shown
    assert (home.settings.config().model, home.settings.config().timezone) == (None, "Asia/Tokyo")


def test_with_no_terminal_it_says_how_and_makes_nothing(home, owner):
    assert "perdure config set timezone" in owner.cli("setup", code=2).err
    bare = owner.cli(code=2)
    assert "perdure setup" in bare.err and "Start here" in bare.out
    assert "perdure setup" in owner.cli("chat", code=2).err
    assert not home.path.exists()
    configure(home, "model: ollama/qwen3")
    assert owner.cli(code=2).err == ""


def test_a_messenger_is_connected_and_paired_and_the_service_starts_at_login(quick_home, tmp_path):
    home = quick_home
    home.env |= account(tmp_path / "account") | {"GROQ_API_KEY": "the-exported-key"}
    with TelegramServer() as telegram:
        channel = f"channels: {{telegram: {{base_url: '{telegram.url}'}}}}"
        address = f"TEMPORAL_ADDRESS={home.env['TEMPORAL_ADDRESS']}\n"
        configure(home, f"model: groq/small\ntimezone: UTC\n{channel}")
        home.settings.env_file.write_text(address)

        def code():
            telegram.say("ann", "Hello.")
            [told] = wait_for(telegram.posted, timeout=90)
            return re.search(r"perdure pairing approve \w+", told.text)[0]

        on_a_terminal(
            home,
            ["setup"],
            *[("Keep it?", ""), ("[UTC]: ", ""), ("Messenger: ", "telegram"), ("shown): ", "1:x")],
            *[("Messenger: ", "telegram"), ("shown): ", TOKEN), ("skip): ", "WRONG")],
            *[("skip): ", code), ("you? [y/n]: ", "y"), ("login? [Y/n]: ", ""), ("env? [Y/n]", "")],
        )

    [paired] = home.json("pairing", "list")
    assert (paired["principal"], paired["tools"]) == ("owner", None)
    assert home.settings.dotenv()["GROQ_API_KEY"] == "the-exported-key"
    assert login.starts_at_login(home.settings)


def test_pairing_asks_on_a_terminal_and_elsewhere_makes_a_guest(home, owner):
    store = Store.open(home.settings)
    ann, bob, cy, di = (
        store.write_now(pairings.pairing_request, "slack", name, name, "D1", "1")
        for name in ("ann", "bob", "cy", "di")
    )
    store.close()
    question = "Is this you? [y/n]: "

    shown = on_a_terminal(home, ["pairing", "approve", ann], (question, ""), (question, "n"))
    assert "slack:ann" in shown.partition(question)[0]
    assert "--me" in owner.cli("pairing", "approve", bob).err
    assert "Give one" in owner.cli("pairing", "approve", cy, "--me", "--principal=x", code=2).err
    owner.cli("pairing", "approve", cy, "--me")
    owner.cli("pairing", "approve", di, "--principal", "owner")

    found = {p["name"]: (p["principal"], p["tools"] is None) for p in owner.json("pairing", "list")}
    assert found == {
        "ann": ("slack:ann", False),
        "bob": ("slack:bob", False),
        "cy": ("owner", True),
        "di": ("owner", False),
    }
