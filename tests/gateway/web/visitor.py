"""Someone at a browser, without the browser: cookies, and the forms that a page really has."""

import asyncio
from functools import cache
from ssl import create_default_context

import httpx2
from lxml import html

from perdure.client.access.sign_ins import SignIns

_unused_tls = cache(create_default_context)


def link_for(served, name):
    return asyncio.run(SignIns(served.client.acting_as(name)).link(served.url)).url


class Visitor(httpx2.Client):
    def __init__(self, served, name=None):
        super().__init__(
            base_url=served.url, follow_redirects=True, timeout=60, verify=_unused_tls()
        )
        if name:
            assert self.press(self.get(link_for(served, name)), "Sign in").status_code == 200

    def press(self, page, label, headers=None, **typed):
        [button] = html.fromstring(page.text).xpath("//button[normalize-space()=$l]", l=label)
        form = next(button.iterancestors("form"))
        fields = dict(form.form_values())
        if button.get("name"):
            fields[button.get("name")] = button.get("value")
        return self.post(page.url.join(form.action or ""), data=fields | typed, headers=headers)


def words(page):
    return " ".join(html.fromstring(page.text).find("body").text_content().split())


def buttons(page):
    return [each.text_content() for each in html.fromstring(page.text).xpath("//main//button")]
