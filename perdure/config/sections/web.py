"""The `web` and `browser` sections."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator

from perdure.config.integration_fields import name_of
from perdure.core import hosts
from perdure.core.fields import Duration, Many, Section, Words


def _host_or_range(text: str) -> str:
    return str(hosts.parse(text, ranges=True))


class WebConfig(Section):
    search: Annotated[str | None, name_of("search engine", optional=True)] = None
    """By default, the first of them that is set up."""
    private_hosts: Many[Annotated[str, AfterValidator(_host_or_range)]] = ()
    """Names, addresses and ranges that may be reached although they are not public."""


class BrowserConfig(Section):
    program: Words | None = None
    """Chromium or Chrome. By default it is looked for on PATH."""
    sandbox: bool = True
    """Chromium's own. It is off for root, under whom Chromium cannot start with it."""
    idle: Duration = timedelta(minutes=15)
    """How long a browser that is not used stays open."""
