"""The browsers that this worker has open: one for each run or session that uses one."""

import asyncio
import importlib
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from perdure.core import audit
from perdure.core.ids import derived_id
from perdure.tools import shutdown
from perdure.tools.base import ToolEnvironment, ToolError, ToolUnavailable
from perdure.tools.browser import program
from perdure.tools.web.host_rules import HostRules, Resolver

if TYPE_CHECKING:
    from perdure.tools.browser.chromium import Chromium
    from perdure.tools.browser.tab import Tab

MOST_OPEN = 8

LOST = (
    "The earlier page was lost, because the browser crashed, was restarted or sat idle. What was "
    "typed there is gone, as any log-in may be, and its refs no longer work."
)
_REMEMBERED_SECONDS = 30 * 24 * 3600


class BrowserSession:
    """One browser, which serves one call at a time. Each agent has its own tab."""

    def __init__(self, marker_file: Path) -> None:
        self.chromium: Chromium | None = None
        self.tabs: dict[str | None, Tab] = {}
        self.lock = asyncio.Lock()
        self.users = 0
        self.keep_for = 0.0
        """Seconds that the browser may stay idle after this call."""
        self._marker_file = marker_file
        self._closer: asyncio.Task[None] | None = None

    def problems(self) -> list[str]:
        return self.chromium.proxy.take_problems() if self.chromium else []

    def tab(self, tool_env: ToolEnvironment) -> "Tab":
        """Returns the agent's open tab. Raises ToolError if there is none."""
        if tab := self._live_tab(tool_env):
            return tab
        why = LOST if self._marker_file.exists() else "No page is open."
        raise ToolError(f"{why} Call browser_navigate.")

    async def open_tab(self, tool_env: ToolEnvironment, rules: HostRules) -> tuple["Tab", bool]:
        """Returns the agent's tab, and whether it replaces one that was lost."""
        if tab := self._live_tab(tool_env):
            return tab, False
        if old := self.tabs.pop(tool_env.transcript_id, None):
            await old.close()
        lost = old is not None
        if not (self.chromium and self.chromium.is_alive):
            lost = self._marker_file.exists()
            await self.close()
            await self._start(tool_env, rules)
        assert self.chromium is not None
        tab = self.tabs[tool_env.transcript_id] = await self.chromium.new_tab()
        await asyncio.to_thread(self._write_marker_file, tool_env)
        return tab, lost

    async def close(self) -> None:
        chromium, self.chromium, self.tabs = self.chromium, None, {}
        if chromium:
            await asyncio.shield(chromium.close())

    def cancel_idle_close(self) -> None:
        if self._closer:
            self._closer.cancel()

    def schedule_idle_close(self) -> None:
        if self.chromium:
            self._closer = asyncio.create_task(self._close_when_idle())
        elif _sessions.get(self._marker_file) is self:
            del _sessions[self._marker_file]

    async def _close_when_idle(self) -> None:
        await asyncio.sleep(self.keep_for)
        await self.close()
        self.schedule_idle_close()

    async def _start(self, tool_env: ToolEnvironment, rules: HostRules) -> None:
        await asyncio.to_thread(program.find, tool_env.settings, tool_env.search_path)
        # Playwright is slow to import, and would stall every other run meanwhile.
        await asyncio.to_thread(importlib.import_module, "playwright.async_api")
        from perdure.tools.browser.chromium import Chromium

        if sum(browser.chromium is not None for browser in _sessions.values()) >= MOST_OPEN:
            raise ToolUnavailable(f"{MOST_OPEN} browsers are open already, which is the limit.")
        self.chromium = Chromium(rules)
        try:
            await self.chromium.start(tool_env)
        except BaseException:
            await self.close()
            raise

    def _live_tab(self, tool_env: ToolEnvironment) -> "Tab | None":
        tab = self.tabs.get(tool_env.transcript_id)
        return tab if tab and self.chromium and self.chromium.is_alive and not tab.is_lost else None

    def _write_marker_file(self, tool_env: ToolEnvironment) -> None:
        """Creates an empty file, from which the next worker learns that a page was open."""
        for old in tool_env.settings.folder(self._marker_file.parent.name).iterdir():
            with suppress(FileNotFoundError):
                if time.time() - old.stat().st_mtime > _REMEMBERED_SECONDS:
                    old.unlink()
        self._marker_file.touch()


_sessions: dict[Path, BrowserSession] = {}


@asynccontextmanager
async def using(
    tool_env: ToolEnvironment, resolve: Resolver
) -> AsyncIterator[tuple[BrowserSession, HostRules]]:
    """Yields the browser session, locked for this call, and the current host rules."""
    rules = await asyncio.to_thread(HostRules.of, tool_env, resolve)
    marker_file = _marker_file_of(tool_env)
    browser = _sessions.setdefault(marker_file, BrowserSession(marker_file))
    browser.cancel_idle_close()
    browser.users += 1
    try:
        async with browser.lock:
            browser.keep_for = tool_env.settings.config().browser.idle.total_seconds()
            if browser.chromium:
                browser.chromium.proxy.rules = rules
            try:
                yield browser, rules
            finally:
                if browser.chromium:
                    await browser.chromium.proxy.requests.flush(audit.current.get())
    finally:
        browser.users -= 1
        if not browser.users:
            browser.schedule_idle_close()


def current_url(tool_env: ToolEnvironment) -> str:
    browser = _sessions.get(_marker_file_of(tool_env))
    tab = browser.tabs.get(tool_env.transcript_id) if browser else None
    return tab.page.url if tab else ""


async def end(tool_env: ToolEnvironment) -> None:
    marker_file = _marker_file_of(tool_env)
    marker_file.unlink(missing_ok=True)
    await _end(marker_file)


@shutdown.at_shutdown
async def end_all() -> None:
    await asyncio.gather(*map(_end, list(_sessions)))


async def _end(marker_file: Path) -> None:
    if browser := _sessions.pop(marker_file, None):
        browser.cancel_idle_close()
        await browser.close()


def _marker_file_of(tool_env: ToolEnvironment) -> Path:
    owner = derived_id(
        tool_env.principal, tool_env.settings.profile, tool_env.session_id or tool_env.run_id
    )
    return tool_env.settings.home / "browsers" / owner
