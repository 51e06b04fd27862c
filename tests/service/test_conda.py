import asyncio
import hashlib
import io
import json
import socket
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from perdure.config.edit import set_value
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError
from perdure.service import conda
from tests.support.desktop_proxy import LOGIN, desktop_proxy, own_authority

ARCHIVE = "hello-1.0-0.tar.bz2"
INDEX = {
    "name": "hello",
    "version": "1.0",
    "build": "0",
    "build_number": 0,
    "depends": [],
    "subdir": "noarch",
    "noarch": "generic",
}


def publish(folder):
    files = {
        "bin/hello": "#!/bin/sh\necho hello\n",
        "info/index.json": json.dumps(INDEX),
        "info/files": "bin/hello\n",
    }
    with tarfile.open(folder / ARCHIVE, "w:bz2") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    data = (folder / ARCHIVE).read_bytes()
    record = {**INDEX, "size": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    (folder / "repodata.json").write_text(json.dumps({"packages": {ARCHIVE: record}}))


@pytest.fixture
def channel(tmp_path, request):
    """A conda channel on loopback, with one small package."""
    folder = tmp_path / "channel" / "noarch"
    folder.mkdir(parents=True)
    publish(folder)
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        if getattr(request, "param", None) == "tls":
            context = own_authority(tmp_path / "ca.pem")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}/channel"
        yield SimpleNamespace(url=url, asked=asked, archive=folder / ARCHIVE)
        server.shutdown()


async def test_callers_at_once_share_one_download_and_only_the_result_is_kept(channel, tmp_path):
    cache, seen = tmp_path / "cache", []
    fetch = partial(conda.install, "hello", cache, lambda *at: seen.append(at), channel=channel.url)

    first, second = await asyncio.gather(fetch(), fetch())
    assert first == second
    assert subprocess.check_output([first / "bin" / "hello"]) == b"hello\n"
    size = channel.archive.stat().st_size
    assert seen[-1] == ("Fetching hello", size, size)
    assert [path for path in cache.iterdir() if path.is_dir()] == [first]

    seen.clear()
    await fetch()
    assert not seen
    assert sum(path.endswith(ARCHIVE) for path in channel.asked) == 1


async def test_a_broken_download_leaves_nothing_and_the_next_try_works(channel, tmp_path):
    cache, whole = tmp_path / "cache", channel.archive.read_bytes()
    channel.archive.write_bytes(whole[:-20])
    with pytest.raises(PerdureError, match="Could not fetch hello"):
        await conda.install("hello", cache, channel=channel.url)
    assert not [path for path in cache.iterdir() if path.is_dir()]

    channel.archive.write_bytes(whole)
    assert (await conda.install("hello", cache, channel=channel.url) / "bin" / "hello").exists()


async def test_a_program_that_was_cleaned_out_of_the_cache_is_fetched_again(channel, tmp_path):
    program = await conda.install("hello", tmp_path / "cache", channel=channel.url) / "bin/hello"
    program.unlink()
    await conda.install("hello", tmp_path / "cache", channel=channel.url)
    assert program.exists()


@pytest.mark.parametrize("channel", ["tls"], indirect=True)
@pytest.mark.parametrize("scheme", ["http", "socks"])
async def test_a_download_follows_the_stored_proxy_and_authority(channel, tmp_path, scheme):
    near = channel.url.replace("http:", "https:")
    far = near.replace("127.0.0.1", "site.test")
    set_value(Settings(), "SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with desktop_proxy() as proxy:
        proxy.login = LOGIN
        set_value(Settings(), "ALL_PROXY", f"{scheme}://me:hunter2@{proxy.address}/")
        await conda.install("hello", tmp_path / "near", channel=near)
        assert not proxy.asked
        with pytest.raises(PerdureError, match=f"the proxy at {proxy.address}") as caught:
            await conda.install("hello", tmp_path / "far", channel=far)
        assert "hunter2" not in str(caught.value)
        set_value(Settings(), "ALL_PROXY", f"{scheme}://{LOGIN}@{proxy.address}/")
        assert (await conda.install("hello", tmp_path / "far", channel=far) / "bin/hello").exists()


def test_without_a_network_the_first_start_says_what_to_do(home, tmp_path):
    home.env.pop("PERDURE_TEMPORAL_BIN", None)
    home.env["PERDURE_CACHE"] = str(tmp_path / "cache")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        home.env["HTTPS_PROXY"] = f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = home.cli("up", "--json", check=1)
    assert done.stdout == ""
    assert "Could not fetch temporalio-cli" in done.stderr
    assert "PERDURE_TEMPORAL_BIN" in done.stderr
    assert "Traceback" not in done.stderr
