"""Completes slash commands, skills, their arguments, and paths in the workspace."""

import os
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from perdure.cli.render.output import plain
from perdure.client.sessions import attachments
from perdure.client.sessions.active_session import ActiveSession
from perdure.client.sessions.slash import SlashCommands
from perdure.core.errors import PerdureError
from perdure.core.labels import one_line

_LAST_WORD = re.compile(r"(?:\\.|\S)*\Z")
_LONGEST_PATH = 1024
_MOST_PATHS = 200


class Completions(Completer):
    def __init__(self, registry: SlashCommands, active: ActiveSession) -> None:
        self.registry = registry
        self.active = active

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        """Paths wait for Tab, since any word could start one."""
        typed = document.text_before_cursor
        named = [c for c in self.registry.commands.values() if f"/{c.name}".startswith(typed)]
        if typed and named:
            for command in named:
                yield Completion(f"/{command.name}", -len(typed), display_meta=command.help)
        elif event.completion_requested and (word := _last_word(typed)) is not None:
            yield from _paths(word.removeprefix("@"), self.active.workspace)

    async def get_completions_async(
        self, document: Document, event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        typed = document.text_before_cursor
        name, space, rest = typed.partition(" ")
        command = self.registry.commands.get(name[1:]) if space and name[:1] == "/" else None
        if command and command.options:
            *words, word = rest.split(" ")
            with suppress(PerdureError):
                for option, about in (await command.options(self.active, words)).items():
                    if option.startswith(word):
                        yield Completion(option, -len(word), display_meta=plain(about).plain)
        else:
            for completion in self.get_completions(document, event):
                yield completion
            if name[:1] == "/" and not space:
                async for completion in self._skills(name):
                    yield completion

    async def _skills(self, typed: str) -> AsyncGenerator[Completion, None]:
        with suppress(PerdureError):
            for name, about in (await self.active.skills()).items():
                if f"/{name}".startswith(typed) and name not in self.registry.commands:
                    meta = plain(one_line(about)).plain
                    yield Completion(f"/{name}", -len(typed), display_meta=meta)


def _last_word(typed: str) -> str | None:
    found = _LAST_WORD.search(typed[-_LONGEST_PATH:])
    return found[0] if found else None


def _paths(word: str, workspace: Path) -> Iterator[Completion]:
    folder, slash, start = word.rpartition("/")
    prefix = re.sub(r"\\(.)", r"\1", start)
    with suppress(OSError), os.scandir(attachments.path_from(folder + slash, workspace)) as entries:
        names = sorted(
            entry.name + "/" * entry.is_dir()
            for entry in entries
            if entry.name.startswith(prefix) and entry.name.isprintable()
            if prefix or not entry.name.startswith(".")
        )
        for name in names[:_MOST_PATHS]:
            yield Completion(re.sub(r"([ \\])", r"\\\1", name), -len(start), display=name)
