"""Someone at real Chromium, and the checks that every page must pass."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from playwright.sync_api import expect

from tests.peers import axe

PATIENCE = 60_000
PHONE, DESKTOP = {"width": 390, "height": 800}, {"width": 1280, "height": 800}

_AXE = """async () => (await axe.run({preload: false, resultTypes: ["violations"]})).violations
    .flatMap(rule => rule.nodes.map(node => `${rule.id}: ${node.html} ${node.failureSummary}`))"""
_OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"


def aside(function, *args, **options):
    """For whatever needs an event loop of its own, since Playwright has this thread's."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args, **options).result()


class Person:
    """One browser profile with one tab, which is `page`. `options` go to `new_context`."""

    def __init__(self, chromium, url, name, *, size=PHONE, script=True, **options):
        self.url, self.name, self._script = url, name, script
        self.context = chromium.new_context(viewport=size, java_script_enabled=script, **options)
        self.context.set_default_timeout(PATIENCE)
        self.page = self.context.new_page()
        self.complaints = []
        """Console errors (a CSP violation is one), failed fetches and requests to elsewhere."""
        self.page.on("console", self._on_console)
        self.page.on("pageerror", lambda error: self.complaints.append(str(error)))
        self.page.on("request", self._on_request)
        self.page.on("response", self._on_response)

    def go(self, path):
        return self.page.goto(f"{self.url}/{path.lstrip('/')}")

    def press(self, role, name, **options):
        self.page.get_by_role(role, name=name, **options).press("Enter")

    def see(self, text):
        expect(self.page.get_by_role("main")).to_contain_text(text, timeout=PATIENCE)

    def check(self, picture=None):
        """Checks the page as it is now: on a phone in the dark, and on a desktop in the light.

        axe-core needs script. If `SCREENSHOTS` names a folder, `picture` is saved there four ways.
        """
        page = self.page
        page.wait_for_load_state()
        before = page.viewport_size
        if self._script and not page.evaluate("'axe' in window"):
            page.evaluate(axe.source())
        if picture and (folder := os.environ.get("SCREENSHOTS")):
            self._save(Path(folder), picture)
        for size, scheme in ((PHONE, "dark"), (DESKTOP, "light")):
            self._show(size, scheme)
            assert page.evaluate(_OVERFLOW) <= 0, f"{page.url} scrolls sideways at {size}."
            found = page.evaluate(_AXE) if self._script else []
            assert not found, "\n".join([f"{page.url} at {size}, {scheme}:", *found])
        self._show(before, "light")
        assert not self.complaints, self.complaints

    def _show(self, size, scheme):
        self.page.set_viewport_size(size)
        self.page.emulate_media(color_scheme=scheme)

    def _save(self, folder, picture):
        for device, size in (("phone", PHONE), ("desktop", DESKTOP)):
            for scheme in ("light", "dark"):
                self._show(size, scheme)
                path = folder / f"{picture}-{device}-{scheme}.png"
                self.page.screenshot(path=path, full_page=True, caret="initial")

    def _on_console(self, message):
        # `_on_response` judges those, since an error page is no fault.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.complaints.append(message.text)

    def _on_request(self, request):
        if not request.url.startswith(f"{self.url}/"):
            self.complaints.append(f"It asked for {request.url}.")

    def _on_response(self, response):
        is_part = response.request.resource_type in ("stylesheet", "script", "image", "manifest")
        if response.status >= (400 if is_part else 500):
            self.complaints.append(f"{response.url} answered {response.status}.")
