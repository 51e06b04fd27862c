"""The page that one agent works in, and the windows that it opens."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from playwright.async_api import Dialog, Error, Locator, Page, Request

from perdure.core.labels import one_line
from perdure.tools.base import OutcomeUnknown, ToolError
from perdure.tools.browser.refs import Refs

LONGEST = 1_000_000
"""The most characters in a snapshot."""

_LOAD_SECONDS = 30
_READ_SECONDS = 10
_READY_SECONDS = 5
_SETTLE_SECONDS = 5
_QUIET_SECONDS = 0.3
_MOST_WINDOWS = 5
_MOST_NOTES = 10
_DESCRIBE = """e => ({
    tag: e.localName, text: e.innerText || "",
    to: e.closest("a")?.href || (e.form ? new URL(
        e.getAttribute("formaction") ?? e.form.getAttribute("action") ?? "", document.baseURI
    ).href : ""),
    frame: window === top ? "" : location.href,
})"""
_OPTIONS = "e => [...e.options].filter(o => !o.matches(':disabled')).map(o => o.label)"
_HIDE = "e => e.animate({display: ['none', 'none']}, {fill: 'both', id: 'unloaded'})"
_SHOW = "e => e.getAnimations().find(each => each.id === 'unloaded')?.cancel()"
# The text is tried on a copy first, because a refusal in mid-action would leave the call in doubt.
_REJECTS = """(e, text) => {
    if (e.localName !== "input") return "";
    if (/^(checkbox|radio|button|submit|reset|image|file)$/.test(e.type))
        return `Nothing can be typed into an input of type ${e.type}.`;
    if (/^(text|search|email|url|tel|password)$/.test(e.type)) return "";
    const copy = e.cloneNode();
    copy.value = text.trim();
    return copy.value === text.trim() ? "" : `That is no value for an input of type ${e.type}.`;
}"""


@dataclass(frozen=True)
class PageElement:
    locator: Locator
    description: str
    """Says what the element is, on which page it is, and where it leads."""
    is_select: bool


class Tab:
    def __init__(self, page: Page) -> None:
        self.has_crashed = False
        self.accepts_dialogs = False
        self._pages: list[Page] = []
        self._refs = Refs()
        self._notes: list[str] = []
        self._pending: set[Request] = set()
        self._last_activity = 0.0
        self._watch(page)

    @property
    def page(self) -> Page:
        """The newest window that is still open."""
        return next((page for page in self._pages[::-1] if not page.is_closed()), self._pages[0])

    @property
    def is_lost(self) -> bool:
        return self.has_crashed or self.page.is_closed()

    def take_notes(self) -> list[str]:
        notes, self._notes = self._notes, []
        return notes

    async def close(self) -> None:
        for page in self._pages:
            with suppress(Error):
                await page.close()

    async def navigate(self, url: str) -> int | None:
        """Opens the URL, and returns the HTTP status."""
        self._pending.clear()
        try:
            response = await self.page.goto(
                url, wait_until="domcontentloaded", timeout=_LOAD_SECONDS * 1000
            )
        finally:
            # This waits after a failure too, or Chromium's error page would interrupt the next
            # navigation.
            await self._wait_until_idle()
        return response.status if response else None

    async def read(self) -> str:
        """Returns the title and the accessibility tree."""
        try:
            return await self._read()
        except Error:  # The page may have navigated while it was read.
            await self._wait_until_idle()
            return await self._read()

    async def screenshot(self) -> bytes:
        return await self.page.screenshot(type="jpeg", quality=80, timeout=_READ_SECONDS * 1000)

    async def target(self, ref: str) -> PageElement:
        """Finds the element for a ref.

        It reads the page again, since the element may have changed.
        """
        await self.read()
        if (element := self._refs.find(ref)) is None:
            raise ToolError(
                f"The ref {one_line(ref)} is not on the page as it is now, so nothing was done. "
                "Call browser_snapshot, and use a ref from it."
            )
        locator = self.page.locator(f"aria-ref={element.own_ref}")
        async with asyncio.timeout(_READ_SECONDS):
            facts = await locator.evaluate(_DESCRIBE)
        what = element.what
        if " " not in what and facts["text"] and facts["tag"] != "select":
            what += f' "{facts["text"]}"'
        lines = {"": what, "On: ": self.page.url, "In a frame of: ": facts["frame"]}
        lines["Leads to: "] = facts["to"]
        shown = (label + one_line(str(text), 500) for label, text in lines.items() if text)
        return PageElement(locator, "\n".join(shown), facts["tag"] == "select")

    async def click(self, target: PageElement, *, accept_dialog: bool) -> None:
        await target.locator.click(trial=True, timeout=_READY_SECONDS * 1000)
        self.accepts_dialogs = accept_dialog
        try:
            await self._act(lambda: target.locator.click(no_wait_after=True))
        finally:
            self.accepts_dialogs = False

    async def type(self, target: PageElement, text: str, *, submit: bool) -> None:
        field = target.locator
        if not (await field.is_visible() and await field.is_editable()):
            raise ToolError("That field is hidden, disabled or read-only.")
        if target.is_select:
            if text not in await field.evaluate(_OPTIONS):
                raise ToolError("That is not the text of one of its options.")
        elif problem := await field.evaluate(_REJECTS, text):
            raise ToolError(problem)

        async def enter() -> None:
            await (field.select_option(label=text) if target.is_select else field.fill(text))
            if submit:
                await self.page.keyboard.press("Enter")

        await self._act(enter)

    async def _act(self, action: Callable[[], Awaitable[None]]) -> None:
        self._pending.clear()
        page = self.page
        try:
            await action()
        except Exception as error:
            # A window that closes itself at a click is gone before it can confirm the click.
            if self.is_lost or not page.is_closed():
                raise OutcomeUnknown(f"It may have been done: {reason(error)}") from None
        await self._wait_until_idle()

    async def _read(self) -> str:
        page = self.page
        async with asyncio.timeout(_READ_SECONDS):
            time_origin, title = await page.evaluate("[performance.timeOrigin, document.title]")
            async with _without_unloaded_frames(page):
                tree = await page.aria_snapshot(mode="ai")
        if len(tree) > LONGEST:
            tree = f"{tree[:LONGEST]}\n[The snapshot is cut at {LONGEST:,} characters.]"
        tree = self._refs.renew(tree, f"{id(page)} {time_origin}")
        return f"Title: {one_line(str(title), 200)}\n{tree}"

    async def _wait_until_idle(self) -> None:
        """Waits until requests have stopped, but not for a page that never stops."""
        started = self._last_activity = time.monotonic()
        while not self.is_lost and (self._pending or _since(self._last_activity) < _QUIET_SECONDS):
            loading = any(request.is_navigation_request() for request in self._pending)
            if _since(started) > (_LOAD_SECONDS if loading else _SETTLE_SECONDS):
                break
            await asyncio.sleep(0.05)

    def _watch(self, page: Page) -> None:
        self._pages = [*(each for each in self._pages if not each.is_closed()), page]
        page.on("crash", self._crashed)
        page.on("popup", self._opened)
        page.on("dialog", self._answer)
        page.on("download", lambda _: self._note("A download was refused."))
        page.on("request", lambda request: self._pending.add(request))
        page.on("requestfinished", self._ended)
        page.on("requestfailed", self._ended)

    def _note(self, note: str) -> None:
        self._notes = [*self._notes, note][-_MOST_NOTES:]

    def _crashed(self, _: Page) -> None:
        self.has_crashed = True

    def _ended(self, request: Request) -> None:
        self._pending.discard(request)
        self._last_activity = time.monotonic()

    async def _opened(self, page: Page) -> None:
        self._last_activity = time.monotonic()
        self._watch(page)
        self._note("A new window opened, and is the page now.")
        if len(self._pages) > _MOST_WINDOWS:
            with suppress(Error):
                await self._pages.pop(0).close()

    async def _answer(self, dialog: Dialog) -> None:
        accepts = self.accepts_dialogs or dialog.type in ("alert", "beforeunload")
        what = "accepted" if accepts else "dismissed"
        self._note(f"A dialog was {what}: {one_line(dialog.message, 500)}")
        with suppress(Error):
            await (dialog.accept() if accepts else dialog.dismiss())


@asynccontextmanager
async def _without_unloaded_frames(page: Page) -> AsyncIterator[None]:
    """Hides frames that have not loaded.

    A snapshot would wait for ever for a frame that was blocked, or whose server does not respond.
    """
    hidden = []
    for frame in page.frames:
        if not frame.url:
            with suppress(Error):
                await (element := await frame.frame_element()).evaluate(_HIDE)
                hidden.append(element)
    try:
        yield
    finally:
        for element in hidden:
            with suppress(Error, TimeoutError):
                await asyncio.wait_for(element.evaluate(_SHOW), 1)


def reason(error: Exception) -> str:
    """Returns a Playwright error's message, without the method's name and the call log."""
    first = str(error).partition("\n")[0]
    return one_line(first.partition(": ")[2] or first, 300).rstrip(".") + "."


def _since(moment: float) -> float:
    return time.monotonic() - moment
