import io
import json
import os
import sys
from unittest import mock

import pytest

from perdure.cli.main import main
from perdure.config.settings import Settings
from tests.support.discord_server import DiscordServer
from tests.support.slack_server import SlackServer
from tests.support.telegram_server import TOKEN, TelegramServer


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def channels(capsys):
    def channels(*args, env=None, typed=None, unseen=(), code=0):
        with (
            mock.patch.dict(os.environ, env or {}),
            mock.patch.object(sys, "argv", ["perdure", "channels", *args]),
            mock.patch.object(sys, "stdin", io.StringIO() if typed is None else Terminal(typed)),
            mock.patch("getpass.getpass", side_effect=unseen),
            pytest.raises(SystemExit) as exited,
        ):
            main()
        said = capsys.readouterr()
        assert exited.value.code == code, said
        return json.loads(said.out) if "--json" in args else " ".join((said.out + said.err).split())

    return channels


@pytest.fixture
def telegram():
    with TelegramServer() as rig:
        yield rig


def at(rig):
    return rig.name, "--set", f"base_url={rig.config['base_url']}"


def nothing_is_saved():
    settings = Settings()
    return not settings.config_file.exists() and not settings.env_file.exists()


@pytest.mark.parametrize("server", [TelegramServer, SlackServer, DiscordServer])
def test_a_channel_is_added_checked_and_removed(channels, server):
    with server() as rig:
        said = channels("add", *at(rig), env=rig.env)
        assert "as @perdure" in said and "perdure pairing approve" in said
        assert not any(secret in said for secret in rig.env.values())
        assert Settings().dotenv() == rig.env
        on = [each for each in channels("list", "--json") if each["configured"]]
        assert on == [{"name": rig.name, "configured": True, "problem": None}]
        assert [each["ok"] for each in channels("check", "--json")] == [True]

        rig.revoked = True
        assert "refused" in channels("check", rig.name, code=1)

    removed = channels("remove", rig.name, "--json")["removed"]
    assert removed == [f"channels.{rig.name}", *rig.env]
    assert Settings().dotenv() == {} and channels("check", "--json") == []
    assert "was not set up" in channels("remove", rig.name)


def test_a_refused_token_saves_nothing_and_replaces_nothing(channels, telegram):
    assert "Nothing was saved" in channels("add", *at(telegram), env=telegram.wrong_env(), code=1)
    assert nothing_is_saved()
    channels("add", *at(telegram), env=telegram.env)
    channels("add", *at(telegram), env=telegram.wrong_env(), code=1)
    assert Settings().dotenv() == telegram.env


def test_with_no_token_and_no_terminal_it_says_where_to_get_one(channels, telegram):
    said = channels("add", *at(telegram), code=2)
    assert "@BotFather" in said and "TELEGRAM_BOT_TOKEN" in said
    assert telegram.calls == [] and nothing_is_saved()


def test_a_terminal_is_asked_for_the_token_and_enter_keeps_it(channels, telegram):
    channels("add", *at(telegram), typed="", unseen=[f" {TOKEN} "])
    before = Settings().config_file.read_text()
    channels("add", *at(telegram), typed="", unseen=[""])
    assert Settings().dotenv() == telegram.env and Settings().config_file.read_text() == before


def test_required_settings_are_asked_for_and_checked_before_the_secret(channels):
    assert "URL" in channels("add", "matrix", typed="not an address\n", code=2)
    assert nothing_is_saved()


def test_the_rest_of_the_config_is_kept(channels, telegram):
    settings = Settings()
    settings.config_file.write_text("# Mine\nchannels:\n  slack:\n")
    channels("add", *at(telegram), "--json", env=telegram.env)
    assert settings.config_file.read_text().startswith("# Mine\n")
    assert settings.config().channels.telegram.base_url == telegram.url
    assert "SLACK_BOT_TOKEN is not set" in channels("list")


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (("add", "telegarm"), "telegram"),
        (("add", "email"), "--set address=… --set smtp=…"),
        (("add", "matrix", "--set", "homeserver"), "KEY=VALUE"),
        (("add", "matrix", "--set", "homeserver="), "empty"),
        (("add", "matrix", "--set", "homserver=x"), "homeserver"),
        (("add", "matrix", "--set", "MATRIX_ACCESS_TOKEN=hunter2"), "is a secret"),
        (("add", "email", "--set", "imap=localhost", "--set", "imap.port=1"), "one value"),
        (("check", "slack"), "perdure channels add slack"),
        (("remove", "irc"), "no channel called"),
    ],
)
def test_bad_input_gets_its_fix(channels, args, expected):
    said = channels(*args, code=2)
    assert expected in said and "hunter2" not in said
    assert nothing_is_saved()
