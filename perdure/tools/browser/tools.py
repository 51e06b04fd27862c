"""The browser tools. Viewing a page is a read, and a click or a keystroke is an opaque effect."""

import base64
from abc import abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import urlsplit

from pydantic import Field

from perdure.config.settings import Settings
from perdure.core.data_markers import as_data
from perdure.core.messages import Image, JsonObject
from perdure.tools.base import (
    EffectClass,
    Facet,
    Invocation,
    InvocationResult,
    OutcomeUnknown,
    ToolEnvironment,
    ToolError,
    ToolTraits,
)
from perdure.tools.browser import program, sessions
from perdure.tools.browser.sessions import LOST, BrowserSession
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.typed import Args, Arguments, TypedTool
from perdure.tools.web.host_rules import (
    LONGEST_URL,
    HostRules,
    Resolver,
    look_up,
    require_no_secret,
    web_address,
)

if TYPE_CHECKING:
    from perdure.tools.browser.tab import PageElement, Tab


class NoArgs(Arguments):
    pass


class NavigateArgs(Arguments):
    url: str = Field(max_length=LONGEST_URL)


class RefArgs(Arguments):
    ref: str = Field(max_length=100)
    """From the latest snapshot."""


class ClickArgs(RefArgs):
    accept_dialog: bool = False
    """Say yes if the page asks to confirm."""


class TypeArgs(RefArgs):
    text: str = Field(max_length=100_000)
    submit: bool = False
    """Press Enter afterwards."""


OnElement = TypeVar("OnElement", bound=RefArgs)


class _BrowserTool(TypedTool[Args]):
    toolsets = ("browser",)
    traits = ToolTraits(EffectClass.READ)

    def __init__(self, name: str, description: str, model: type[Args], resolve: Resolver) -> None:
        super().__init__(f"browser_{name}", description, model)
        self._resolve = resolve

    def unavailable(self, settings: Settings) -> str | None:
        try:
            program.find(settings)
        except ToolError as error:
            return str(error)
        return None

    def timeout(self, call: Invocation) -> float:
        return 150

    async def close_resources(self, tool_env: ToolEnvironment) -> None:
        if not tool_env.session_id:
            await sessions.end(tool_env)

    @asynccontextmanager
    async def _using(
        self, tool_env: ToolEnvironment
    ) -> AsyncIterator[tuple[BrowserSession, HostRules]]:
        """Yields the browser session.

        Playwright's errors become ToolError, since they mean that nothing was done.
        """
        async with sessions.using(tool_env, self._resolve) as (browser, rules):
            try:
                yield browser, rules
            except (ToolError, OutcomeUnknown):
                raise
            except Exception as error:
                raise ToolError(await _explain(error, browser, tool_env)) from error


class Navigate(_BrowserTool[NavigateArgs]):
    def __init__(self, resolve: Resolver = look_up) -> None:
        description = "Open a URL in the browser, and get a snapshot of the page."
        super().__init__("navigate", description, NavigateArgs, resolve)

    async def run(self, call: Invocation) -> InvocationResult:
        url = web_address(self.args(call).url)
        async with self._using(call.tool_env) as (browser, rules):
            require_no_secret(rules.masker, url)
            tab, lost = await browser.open_tab(call.tool_env, rules)
            notices = [LOST] if lost else []
            try:
                status = await tab.navigate(url)
            except Exception as error:
                why = await _explain(error, browser, call.tool_env)
                raise ToolError(" ".join([*notices, f"The page did not open. {why}"])) from error
            if status and status >= 400:
                notices.append(f"The server answered with {status}.")
            return InvocationResult("\n".join([*notices, await _snapshot(browser, tab)]))


class Snapshot(_BrowserTool[NoArgs]):
    def __init__(self, resolve: Resolver = look_up) -> None:
        description = "The open page as an accessibility tree, with a ref for each element."
        super().__init__("snapshot", description, NoArgs, resolve)

    async def run(self, call: Invocation) -> InvocationResult:
        async with self._using(call.tool_env) as (browser, _):
            return InvocationResult(await _snapshot(browser, browser.tab(call.tool_env)))


class Screenshot(_BrowserTool[NoArgs]):
    def __init__(self, resolve: Resolver = look_up) -> None:
        super().__init__("screenshot", "See the open page as an image.", NoArgs, resolve)

    async def run(self, call: Invocation) -> InvocationResult:
        async with self._using(call.tool_env) as (browser, _):
            tab = browser.tab(call.tool_env)
            data = base64.b64encode(await tab.screenshot()).decode()
            image = Image(media_type="image/jpeg", data=data)
            return InvocationResult(f"A screenshot of {tab.page.url[:500]}", images=(image,))


class _Action(_BrowserTool[OnElement]):
    traits = ToolTraits(EffectClass.OPAQUE)
    verb: str
    past: str

    @abstractmethod
    async def act(self, call: Invocation, tab: "Tab", target: "PageElement") -> None: ...

    def facets(self, call: Invocation) -> list[Facet]:
        """Makes the site the subject, so that a lasting approval covers one site."""
        [facet] = super().facets(call)
        site = urlsplit(sessions.current_url(call.tool_env)).netloc.rpartition("@")[2]
        return [Facet(facet.arguments, subject=site or "no site")]

    async def prepare(self, call: Invocation) -> JsonObject:
        """Looks up the element first, so that nobody is asked to approve a stale ref."""
        async with self._using(call.tool_env) as (browser, _):
            target = await browser.tab(call.tool_env).target(self.args(call).ref)
        return {"target": run_masker(call.tool_env).text(target.description)}

    async def preview(self, call: Invocation) -> str:
        async with self._using(call.tool_env) as (browser, _):
            target = await browser.tab(call.tool_env).target(self.args(call).ref)
            if contract := call.tool_env.contract:  # The page must stay open until approval.
                browser.keep_for = max(browser.keep_for, contract.authority.wait.total_seconds())
        return f"{self.verb} {target.description}"

    async def run(self, call: Invocation) -> InvocationResult:
        async with self._using(call.tool_env) as (browser, rules):
            tab = browser.tab(call.tool_env)
            target = await tab.target(self.args(call).ref)
            described = rules.masker.text(target.description)
            if described != call.prepared.get("target"):
                raise ToolError("The element has just changed, so nothing was done. Look again.")
            await self.act(call, tab, target)
            try:
                after = await _snapshot(browser, tab)
            except Exception as error:
                after = await _explain(error, browser, call.tool_env)
            return InvocationResult(f"{self.past}.\n{after}", receipt={"target": described})


class Click(_Action[ClickArgs]):
    verb, past = "Click", "Clicked"

    def __init__(self, resolve: Resolver = look_up) -> None:
        super().__init__("click", "Click an element, and get a snapshot.", ClickArgs, resolve)

    async def act(self, call: Invocation, tab: "Tab", target: "PageElement") -> None:
        await tab.click(target, accept_dialog=self.args(call).accept_dialog)


class Type(_Action[TypeArgs]):
    verb, past = "Type into", "Typed"

    def __init__(self, resolve: Resolver = look_up) -> None:
        description = "Replace a field's text, or choose an option by its text, and get a snapshot."
        super().__init__("type", description, TypeArgs, resolve)

    async def act(self, call: Invocation, tab: "Tab", target: "PageElement") -> None:
        args = self.args(call)
        require_no_secret(run_masker(call.tool_env), args.text, "The text")
        await tab.type(target, args.text, submit=args.submit)


async def _snapshot(browser: BrowserSession, tab: "Tab") -> str:
    tree = await tab.read()
    notes = [*tab.take_notes(), *(f"Not loaded: {why}" for why in browser.problems())]
    return as_data(tab.page.url[:500], "\n".join([*(f"[{note}]" for note in notes), tree]))


async def _explain(error: Exception, browser: BrowserSession, tool_env: ToolEnvironment) -> str:
    from playwright.async_api import Error

    from perdure.tools.browser.tab import reason

    if isinstance(error, TimeoutError):  # A script that never ends would block every later call.
        await browser.close()
        return f"The page stopped answering, so the browser was closed. {LOST}"
    if not isinstance(error, Error):
        return f"{type(error).__name__}: {error}"
    try:
        browser.tab(tool_env)
    except ToolError as lost:
        return str(lost)
    if "Download is starting" in error.message:
        return "It is a download, and the browser takes none. web_fetch reads text and PDFs."
    problems = browser.problems() if "net::" in error.message else []
    return " ".join(problems) or reason(error)
