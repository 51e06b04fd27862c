"""Real Chromium, on pages that the tests serve on loopback."""

import asyncio
import base64
import os
import re
import signal
import ssl
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import trustme

from perdure.tools.base import ToolError
from perdure.tools.browser import sessions
from perdure.tools.browser.tools import Click, Navigate, Screenshot, Snapshot, Type
from perdure.tools.shell.process_tree import reap_orphans
from tests.support.model_server import call, calls
from tests.support.user import states
from tests.support.waiting import eventually, wait_for
from tests.support.workbench import is_alive
from tests.tools.web.site import Names, Site, place_in, use

pytestmark = pytest.mark.peers

FORM = """<title>Shop</title><form method=post action=/order>
<label>Name <input name=name></label>
<label>Size <select name=size><option>Small<option>Large</select></label>
<label>Day <input type=date name=day></label>
<button>Buy: now</button></form>"""

HOLD_A_PAGE = """
import asyncio, os, pathlib, sys
from perdure.tools.browser.tools import Navigate
from tests.tools.web.site import place_in, use

async def hold(folder, host):
    place = place_in(pathlib.Path(folder), host, env={"PATH": os.environ["PATH"], "HOME": folder})
    print((await use(Navigate(), place, url=f"http://{host}")).text, flush=True)
    await asyncio.Event().wait()

asyncio.run(hold(*sys.argv[1:]))
"""


@pytest.fixture
def site():
    with Site() as server:
        server.put("/", FORM)
        server.put("/order", "<h1>Thank you</h1>")
        yield server


@pytest.fixture
async def browse(tmp_path, site):
    async def browse(tool, tool_env=None, **arguments):
        return await use(tool(browse.names), tool_env or browse.tool_env, **arguments)

    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "MY_TOKEN": "s3cret-value"}
    browse.names = Names({"inside.test": ["127.0.0.1"]})
    browse.tool_env = place_in(tmp_path, site.host, "inside.test", env=env)
    yield browse
    await sessions.end_all()


def ref(snapshot, name):
    return re.search(rf'\w+ "{name}"[^\n]*?\[ref=([\w-]+)\]', snapshot)[1]


def chromiums(pid):
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [child.pid] if "chrom" in child.name().lower() else []
    return found


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def all_end(pids):
    assert pids
    wait_for(lambda: not any(map(is_alive, pids)))


def pending(user):
    [approval] = wait_for(lambda: user.json("approvals", "list"), timeout=120)
    return approval


def start_order(user, site):
    def fill_in(request):
        page = request.tool_results[0]
        return calls(
            call("browser_type", ref=ref(page, "Name"), text="Zoë"),
            call("browser_type", ref=ref(page, "Size"), text="Large"),
            call("browser_click", ref=ref(page, "Buy: now")),
        )

    user.model.script(call("browser_navigate", url=site.url), fill_in, "Done.")
    return user.start(
        tools=["browser"],
        sources=[{"host": site.host}],
        authority={"alone": ["browser_type"], "approver": user.name},
    )


def test_a_run_fills_in_a_form_and_an_approver_sees_the_click(user, site):
    run_id = start_order(user, site)
    approval = pending(user)
    assert approval["preview"] == (
        f'Click button "Buy: now"\nOn: {site.url}/\nLeads to: {site.url}/order'
    )
    assert site.posts() == []
    fetched = [each["address"] for each in user.json("runs", "show", run_id)["addresses"]]
    assert f"{site.url}/" in fetched
    running = chromiums(user.home.worker_pid())
    user.cli("approve", approval["id"])
    run = user.wait(run_id)
    assert site.posts() == ["name=Zo%C3%AB&size=Large&day="]
    assert "Thank you" in user.told()[-1] and "Not loaded" not in "".join(user.told())
    assert states(run) == [*[("browser_type", "done")] * 2, ("browser_click", "done")]
    all_end(running)


async def test_the_browser_of_a_killed_process_is_reaped_and_told_as_lost(browse, site, tmp_path):
    holder = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", HOLD_A_PAGE, tmp_path, site.host),
        cwd=Path(__file__).parents[2],
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        page = (await holder.stdout.readuntil(b"</data>")).decode()
        # Stopped, so that they cannot end by themselves.
        send(running := chromiums(holder.pid), signal.SIGSTOP)
    finally:
        holder.kill()
        await holder.wait()
    assert reap_orphans(browse.tool_env.settings) == 1
    all_end(running)
    with pytest.raises(ToolError, match="page was lost"):
        await browse(Click, ref=ref(page, "Buy: now"))
    assert "page was lost" in (await browse(Navigate, url=site.url)).text
    with pytest.raises(ToolError, match="not on the page"):
        await browse(Click, ref=ref(page, "Buy: now"))
    assert site.posts() == []


async def test_no_request_of_a_page_gets_past_the_host_rules(browse, site, tmp_path):
    (private := tmp_path / "private.txt").write_text("For nobody")
    with Site() as other:
        hop, inside = site.redirect("/hop", other.url), f"http://inside.test:{other.port}"
        page = f"""<img src={other.url}/a><img src={hop}><iframe src={inside}></iframe>
            <iframe src={private.as_uri()}></iframe><img src="/?k=s3cret-value">
            <a href={private.as_uri()}>File</a><a href=/zip>Save</a><script>
            const socket = new Promise(end => new WebSocket("ws://{other.host}").onerror = end);
            const code = 'fetch("{other.url}").catch(() => postMessage(1))';
            const worker = new Worker(URL.createObjectURL(new Blob([code])));
            Promise.all([socket, new Promise(end => worker.onmessage = end)])
                .then(() => fetch("/tried"));
            </script>"""
        text = (await browse(Navigate, url=site.put("/page", page))).text
        await eventually(lambda: any(seen.path == "/tried" for seen in site.seen))
        for why in (f"{other.host} is not a host", "no public address", "value of a secret"):
            assert why in text
        after = (await browse(Click, ref=ref(text, "File"))).text
        assert "For nobody" not in text + after
        download = site.put("/zip", b"PK", "application/zip", Content_Disposition="attachment")
        refusals = {hop: "not a host", inside: "no public", private.as_uri(): "Only an `http"}
        for url, why in (refusals | {download: "takes none"}).items():
            with pytest.raises(ToolError, match=why):
                await browse(Navigate, url=url)
        assert other.connections == 0 and not any("s3cret" in seen.path for seen in site.seen)
        assert set(browse.names.asked) == {"inside.test"}


async def test_a_stale_ref_or_a_wrong_value_acts_on_nothing(browse, site):
    with pytest.raises(ToolError, match="No page is open"):
        await browse(Snapshot)
    old = (await browse(Navigate, url=site.url)).text
    new = (await browse(Navigate, url=site.url)).text
    with pytest.raises(ToolError, match="not on the page"):
        await browse(Click, ref=ref(old, "Buy: now"))
    for name, text in (("Size", "Huge"), ("Day", "soon"), ("Name", "s3cret-value")):
        with pytest.raises(ToolError, match=r"options|type date|secret"):
            await browse(Type, ref=ref(new, name), text=text, submit=True)
    [image] = (await browse(Screenshot)).images
    assert base64.b64decode(image.data).startswith(b"\xff\xd8")
    assert site.posts() == []
    await browse(Type, ref=ref(new, "Name"), text="Al", submit=True)
    assert site.posts() == ["name=Al&size=Small&day="]

    page = """<button onclick="if (confirm('Sure?')) this.textContent = 'Pay'">Next</button>
        <a href=/order target=_blank>Window</a>
        <div style="height: 20000px"></div><iframe loading=lazy src=/></iframe>"""
    text = (await browse(Navigate, url=site.put("/ask", page))).text
    await browse(Type, ref=ref(text, "Name"), text="In a frame", submit=True)
    assert site.posts()[-1].startswith("name=In+a+frame")
    button = ref(text, "Next")
    assert "dismissed: Sure?" in (await browse(Click, ref=button)).text
    assert '"Pay"' in (await browse(Click, ref=button, accept_dialog=True)).text
    with pytest.raises(ToolError, match="not on the page"):
        await browse(Click, ref=button)
    await browse(Click, ref=ref(text, "Window"))

    async def in_the_window():
        return "Thank you" in (await browse(Snapshot)).text

    await eventually(in_the_window)


async def test_runs_share_nothing_and_a_crashed_or_idle_browser_is_told_as_lost(browse, site):
    before = set(chromiums(os.getpid()))
    await browse(Navigate, url=site.put("/in", "Welcome", Set_Cookie="who=me"))
    page = (await browse(Navigate, url=site.url)).text
    first = set(chromiums(os.getpid())) - before

    second = replace(browse.tool_env, run_id="another")
    second.settings.config_file.write_text("browser: {idle: 1s}")
    assert "lost" not in (await browse(Navigate, second, url=f"{site.url}/order")).text
    cookies = {seen.path: seen.headers.get("cookie") for seen in site.seen}
    assert (cookies["/"], cookies["/order"]) == ("who=me", None)
    await eventually(lambda: not sessions.current_url(second))
    with pytest.raises(ToolError, match="page was lost"):
        await browse(Snapshot, second)
    await eventually(lambda: len(list(second.settings.folder("processes").iterdir())) == 1)

    send(first, signal.SIGKILL)
    await asyncio.to_thread(all_end, first)
    with pytest.raises(ToolError, match="page was lost"):
        await browse(Click, ref=ref(page, "Buy: now"))
    assert site.posts() == []


async def test_an_unknown_authority_is_explained(browse, site, tmp_path):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    with Site(tls) as private:
        place = place_in(tmp_path, site.host, private.host, env=browse.tool_env.settings.environ)
        with pytest.raises(ToolError, match=r"127.0.0.1 .* ignores SSL_CERT_FILE.*certutil"):
            await browse(Navigate, place, url=f"https://{private.host}/")
        framing = site.put("/frame", f'<iframe src="https://{private.host}/"></iframe>')
        assert "ignores SSL_CERT_FILE" in (await browse(Navigate, place, url=framing)).text
