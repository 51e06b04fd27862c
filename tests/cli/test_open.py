"""`perdure open`."""

import stat
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote, urlsplit

import psutil

from perdure import service
from tests.gateway.web.visitor import Visitor, words


def test_from_an_empty_home_it_serves_on_loopback_and_signs_in_until_down(quick_home, tmp_path):
    home = quick_home
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER"):
        home.env.pop(name, None)
    home.env["SSH_CONNECTION"] = "yes"
    home.cli("config", "set", "serve.host", "0.0.0.0")
    config = (home.path / "config.yaml").read_text()

    said = home.cli("open")
    at = urlsplit(link := said.stdout.strip())
    assert f"ssh -N -L {at.port}:127.0.0.1:{at.port}" in said.stderr
    [gateway] = service.status(home.settings).gateways
    listening = psutil.Process(gateway.pid).net_connections()
    assert [each.laddr.ip for each in listening if each.status == "LISTEN"] == ["127.0.0.1"]
    assert (home.path / "config.yaml").read_text() == config
    owner = Visitor(SimpleNamespace(url=gateway.url))
    assert "run perdure setup" in words(owner.press(owner.get(link), "Sign in"))
    assert owner.get(link).status_code == 410

    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/opened\n')
    browser.chmod(0o700)
    home.env["BROWSER"] = str(browser)
    assert home.json("open")["url"].startswith(f"{gateway.url}/sign-in/")
    assert not (tmp_path / "opened").exists()
    link = home.cli("open").stdout.strip()
    file = Path(unquote(urlsplit((tmp_path / "opened").read_text().strip()).path))
    assert link in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert service.status(home.settings).gateways == [gateway]

    home.cli("down")
    assert home.json("up")["gateways"] == []


def test_it_starts_nothing_where_an_operator_runs_the_service(make_home):
    home = make_home(PERDURE_AUTOSTART="off")
    assert "Run `perdure serve`" in home.cli("open", check=1).stderr
    assert not service.status(home.settings).running
