"""Reads and searches indexes, in version 0.2.0 of Agent Skills Discovery and in the older form."""

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from perdure.agent.skills import document
from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError
from perdure.core.problems import shown
from perdure.extras.skill_search.download import Missing, download, is_allowed
from perdure.network import http, pages

SCHEMA = "https://schemas.agentskills.io/discovery/0.2.0/schema.json"
DIGEST = r"^sha256:[0-9a-f]{64}$"
LARGEST_INDEX = 5_000_000
DEFAULT_INDEXES = (
    "https://developers.cloudflare.com",
    "https://docs.stripe.com",
    "https://supabase.com",
)
MOST_INDEXES = 20
LONGEST_QUERY = 200

_TIMEOUT_SECONDS = 15
_PATHS = ("/.well-known/agent-skills/index.json", "/.well-known/skills/index.json")
_WELL_KNOWN = re.compile(r"/\.well-known/(agent-)?skills(/index\.json)?$")
_URL = re.compile(r"https?://[^\s@?#/]+(/[^\s?#]*)?")


class _Entry(BaseModel):
    name: str = Field(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$", max_length=document.LONGEST_NAME)
    description: str


class ArtifactEntry(_Entry):
    """A skill that is one download, with a digest."""

    type: Literal["skill-md", "archive"]
    url: str
    digest: str = Field(pattern=DIGEST)


class FilesEntry(_Entry):
    """A skill in the older form: a list of files, with no digest."""

    files: list[str]


Entry = ArtifactEntry | FilesEntry

_WITH_SCHEMA = TypeAdapter[Entry](ArtifactEntry)
_WITHOUT_SCHEMA = TypeAdapter[Entry](Annotated[Entry, Field(union_mode="left_to_right")])


@dataclass(frozen=True)
class Index:
    url: str
    base: str
    """Its address after redirects, from which its relative URLs start."""
    entries: dict[str, Entry]
    skipped: int
    """How many entries were invalid or repeated."""


@dataclass(frozen=True)
class IndexProblem:
    index: str
    problem: str


@dataclass(frozen=True)
class Match:
    name: str
    description: str
    index: str
    digest: str | None


@dataclass(frozen=True)
class SkillMatches:
    skills: list[Match]
    searched: list[str]
    failed: list[IndexProblem]
    """The indexes that could not be read, and so may hold more."""
    skipped: dict[str, int]
    """By index, how many entries were invalid or repeated."""


async def search(settings: Settings, query: str, urls: Sequence[str]) -> SkillMatches:
    """The skills whose name or description has every word. Matches in the name come first."""
    if len(query) > LONGEST_QUERY:
        raise UsageError(f"A search has at most {LONGEST_QUERY} characters.", "Use fewer words.")
    words = query.casefold().split()
    indexes, failed = await read_all(settings, urls)
    found = [
        Match(entry.name, entry.description, index.url, getattr(entry, "digest", None))
        for index in indexes
        for entry in index.entries.values()
        if all(word in f"{entry.name} {entry.description}".casefold() for word in words)
    ]
    found.sort(key=lambda match: (-sum(word in match.name for word in words), match.name))
    skipped = {index.url: index.skipped for index in indexes if index.skipped}
    return SkillMatches(found, [index.url for index in indexes], failed, skipped)


async def read_all(
    settings: Settings, urls: Sequence[str]
) -> tuple[list[Index], list[IndexProblem]]:
    """Reads these indexes, or if there are none, those of the settings."""
    stated = urls or settings.config().skills.indexes
    urls = [_checked(url) for url in (DEFAULT_INDEXES if stated is None else stated)]
    if not 0 < len(urls) <= MOST_INDEXES:
        raise UsageError(
            f"There are {len(urls)} indexes to read, and there must be 1 to {MOST_INDEXES}.",
            "Give --index URL, or list them under `skills.indexes`.",
        )

    async def attempt(url: str) -> Index | IndexProblem:
        try:
            return await _read(settings, url)
        except PerdureError as error:
            return IndexProblem(url, error.cause)

    read = await asyncio.gather(*map(attempt, dict.fromkeys(urls)))
    indexes = {each.url: each for each in read if isinstance(each, Index)}
    return list(indexes.values()), [each for each in read if isinstance(each, IndexProblem)]


def site_of(url: str) -> str:
    """The address without its well-known path, which is the same for both forms of an index."""
    return _WELL_KNOWN.sub("", url)


def _checked(url: str) -> str:
    with suppress(ValueError):
        if _URL.fullmatch(url) and url.isprintable() and is_allowed(url, url):
            return url.rstrip("/")
    raise UsageError(
        f"{shown(http.describe(url))} cannot be an index.",
        "Give an `https://` URL with no password or query. Only loopback may use `http://`.",
    )


async def _read(settings: Settings, url: str) -> Index:
    if url.endswith(".json"):
        candidates = [url]
    elif _WELL_KNOWN.search(url):
        candidates = [f"{url}/index.json"]
    else:
        candidates = [url + path for path in _PATHS]
    for each in candidates:
        # Any other failure is reported, so that an outage cannot lead to the form with no digests.
        with suppress(Missing):
            answer = await download(
                settings, each, index=url, limit=LARGEST_INDEX, timeout=_TIMEOUT_SECONDS
            )
            if not pages.is_html(answer):  # Many sites answer every path with their front page.
                return _parsed(each, answer)
    raise PerdureError("There is no skill index at that address.")


def _parsed(url: str, answer: http.Response) -> Index:
    try:
        body = json.loads(answer.body)
    except (ValueError, RecursionError):
        raise PerdureError("It is not JSON.") from None
    if not (isinstance(body, dict) and isinstance(listed := body.get("skills"), list)):
        raise PerdureError("It has no list of `skills`.")
    if (schema := body.get("$schema")) not in (None, SCHEMA):
        raise PerdureError(f"Its `$schema` is {shown(str(schema))}, and not that of version 0.2.0.")
    entries: dict[str, Entry] = {}
    for each in listed:
        with suppress(ValidationError):
            entry = (_WITH_SCHEMA if schema else _WITHOUT_SCHEMA).validate_python(each)
            entries.setdefault(entry.name, entry)
    if listed and not entries:
        raise PerdureError("None of its entries is valid.")
    return Index(url, answer.url, entries, len(listed) - len(entries))
