"""One Chromium with one empty context, which can connect only through its proxy."""

import asyncio
import os
from contextlib import AsyncExitStack, suppress
from urllib.parse import urlsplit

from playwright.async_api import Error, Request, Route, async_playwright

from perdure.tools.base import ToolEnvironment, ToolError, ToolRefused
from perdure.tools.browser import program
from perdure.tools.browser.proxy import BrowserProxy
from perdure.tools.browser.tab import Tab, reason
from perdure.tools.shell.process_tree import TRACKING_VARIABLE, ProcessRecord, end_tree
from perdure.tools.shutdown import Closer
from perdure.tools.web.host_rules import HostRules, require_no_secret

# The first feature reports each form to Google. The others are Playwright's defaults, which this
# list replaces.
_FEATURES_OFF = (
    *("AutofillServerCommunication", "OptimizationHints", "NetworkTimeServiceQuerying"),
    *("PreconnectToSearch", "AimEnabled", "LensOverlay", "MediaRouter", "PaintHolding"),
    *("HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "DestroyProfileOnBrowserClose"),
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "AvoidCorsURLLoaderRestartOnRedirect"),
)
_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-pings"),
    f"--disable-features={','.join(_FEATURES_OFF)}",
    # Nobody scrolls, so a lazily loaded frame would stay empty. The other settings make pages see a
    # desktop with a mouse.
    "--blink-settings=lazyLoadEnabled=false,primaryHoverType=2,availableHoverTypes=2,"
    "primaryPointerType=4,availablePointerTypes=4",
    # A request that bypasses the proxy cannot resolve any host.
    "--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
)
_INHERITED = ("PATH", "HOME", "LANG", "LC_ALL", "TZ", "TMPDIR")
_UNKNOWN_AUTHORITY = (
    "is from an authority that Chromium does not trust. Chromium ignores SSL_CERT_FILE, which "
    "web_fetch follows. The user can add an authority with `mkdir -p ~/.pki/nssdb && certutil -d "
    "sql:$HOME/.pki/nssdb -A -t C,, -n NAME -i FILE`, or to the keychain on macOS."
)
_START_SECONDS = 30
_CLOSE_SECONDS = 3
_ACTION_SECONDS = 10


class Chromium:
    def __init__(self, rules: HostRules) -> None:
        self.proxy = BrowserProxy(rules)
        self._pid: int | None = None
        self._stack = AsyncExitStack()

    @property
    def is_alive(self) -> bool:
        return self._browser.is_connected()

    async def start(self, tool_env: ToolEnvironment) -> None:
        """Starts the proxy and the browser.

        Raises ToolError, after which `close` is still needed.
        """
        settings = tool_env.settings
        path = await asyncio.to_thread(program.find, settings, tool_env.search_path)
        sandbox = settings.config().browser.sandbox and os.geteuid() != 0
        self._record = ProcessRecord(settings)
        self._stack.push_async_callback(self._reap)
        address = await self.proxy.start()
        self._stack.push_async_callback(self.proxy.close)
        playwright = await async_playwright().start()
        self._stack.push_async_callback(_close_with_timeout, playwright.stop)
        env = {name: value for name in _INHERITED if (value := settings.environ.get(name))}
        try:
            self._browser = await playwright.chromium.launch(
                executable_path=path,
                args=_FLAGS,
                env={**env, TRACKING_VARIABLE: self._record.tracking_id},
                chromium_sandbox=sandbox,
                timeout=_START_SECONDS * 1000,
            )
        except Error as error:
            hint = " If its sandbox cannot work here, set `browser.sandbox` to false."
            raise ToolError(f"{path} did not start: {reason(error)}{hint * sandbox}") from None
        self._stack.push_async_callback(_close_with_timeout, self._browser.close)
        await self._note_pid()
        self._context = await self._browser.new_context(
            # Chromium would otherwise go past the proxy to loopback and link-local addresses.
            proxy={"server": address, "bypass": "<-loopback>"},
            accept_downloads=False,
            service_workers="block",
            viewport={"width": 1280, "height": 800},
        )
        self._context.set_default_timeout(_ACTION_SECONDS * 1000)
        self._context.on("request", self._note_request)
        self._context.on("requestfailed", self._note_unknown_authority)
        await self._context.route("**/*", self._filter_request)

    async def new_tab(self) -> Tab:
        return Tab(await self._context.new_page())

    async def close(self) -> None:
        await self._stack.aclose()
        await self.proxy.requests.flush()

    def _note_request(self, request: Request) -> None:
        self.proxy.requests.request(request.url, is_page=request.is_navigation_request())

    def _note_unknown_authority(self, request: Request) -> None:
        if "ERR_CERT_AUTHORITY_INVALID" in (request.failure or ""):
            host = urlsplit(request.url).hostname
            self.proxy.note(f"The certificate of {host} {_UNKNOWN_AUTHORITY}")

    async def _note_pid(self) -> None:
        """Records Chromium's process id.

        Chromium overwrites its environment with its title, so the tracking variable cannot identify
        it.
        """
        session = await self._browser.new_browser_cdp_session()
        processes = (await session.send("SystemInfo.getProcessInfo"))["processInfo"]
        self._pid = next(int(each["id"]) for each in processes if each["type"] == "browser")
        self._record.note(self._pid)

    async def _filter_request(self, route: Route) -> None:
        """Aborts a request whose URL holds a secret.

        The proxy cannot, since it sees only the host.
        """
        with suppress(Error):
            try:
                require_no_secret(self.proxy.rules.masker, route.request.url)
            except ToolRefused as error:
                self.proxy.note(str(error))
                self.proxy.requests.request(route.request.url, refusal=str(error))
                await route.abort("blockedbyclient")
            else:
                await route.continue_()

    async def _reap(self) -> None:
        await asyncio.to_thread(end_tree, self._pid, self._record.tracking_id)
        self._record.close()


async def _close_with_timeout(close: Closer) -> None:
    """Calls `close` with a short time limit. A browser that hangs is killed afterwards."""
    with suppress(Exception):
        async with asyncio.timeout(_CLOSE_SECONDS):
            await close()
