"""What is attached to a message: images go to the model, and documents into the workspace."""

import asyncio
import os
import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from perdure.channels.base import Undelivered
from perdure.channels.chat.base import Attachment, ChatAdapter
from perdure.core.errors import UsageError
from perdure.core.images import LARGEST_IMAGE, image_of, media_type
from perdure.core.messages import Image
from perdure.tools.workspace import contract_files

FOLDER = "received"
MOST_FILES = 10
LARGEST_FILE = 20 * 1024 * 1024
LARGEST_FOLDER = 1024**3
LARGEST_UPLOAD = 50 * 1024 * 1024
"""All the files of one message in the web app."""

_LONGEST_NAME = 50
"""Characters, of up to four bytes each."""


async def take(
    adapter: ChatAdapter, attached: Sequence[Attachment], workspace: Path, key: str
) -> tuple[list[Image], list[str]]:
    """The images, and a note for each document that says where it is. Safe to do twice."""
    require_few(len(attached))
    return for_message(
        [
            await keep(each.name, await download(adapter, each), workspace, key, number)
            for number, each in enumerate(attached, 1)
        ]
    )


async def keep(given: str, data: bytes, workspace: Path, key: str, number: int) -> Image | str:
    """An image, or else the path in the workspace at which it is saved."""
    name = safe_name(given)
    if media_type(data) and len(data) <= LARGEST_IMAGE:
        return await asyncio.to_thread(image_of, data, name)
    # The prefix keeps it from replacing a file, or passing for AGENTS.md.
    return await asyncio.to_thread(_save, workspace, f"{key[:6]}{number}-{name}", data)


def for_message(kept: Sequence[Image | str]) -> tuple[list[Image], list[str]]:
    notes = [f"[Attached, in the workspace: {each}]" for each in kept if isinstance(each, str)]
    return [each for each in kept if isinstance(each, Image)], notes


def require_few(count: int) -> None:
    if count > MOST_FILES:
        raise UsageError(f"A message may have {MOST_FILES} files.", "Send them in several.")


def require_small(name: str, size: int | None) -> None:
    if (size or 0) > LARGEST_FILE:
        raise UsageError(f"{safe_name(name)} is over the limit of 20 MB.", "Send a smaller file.")


def safe_name(name: str) -> str:
    last = re.split(r"[/\\]", name)[-1]
    return re.sub(r"[^\w.-]+", "_", last)[-_LONGEST_NAME:].strip("._-") or "file"


async def download(adapter: ChatAdapter, attachment: Attachment) -> bytes:
    name = safe_name(attachment.name)
    require_small(name, attachment.size)
    try:
        return await adapter.download(attachment, LARGEST_FILE)
    except Undelivered as error:
        if error.passing:
            raise
        raise UsageError(f"{name} could not be fetched.", error.message) from None


def _save(workspace: Path, name: str, data: bytes) -> str:
    """It follows no link, since a command of the model may have left one."""
    if contract_files.is_yaml(name) and contract_files.is_contract(data):
        name += ".txt"  # Or `perdure apply` on the folder could take it for the owner's own.
    try:
        with ExitStack() as stack:
            (workspace / FOLDER).mkdir(exist_ok=True)
            folder = os.open(workspace / FOLDER, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, folder)
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
            used = sum(each.stat(follow_symlinks=False).st_size for each in os.scandir(folder))
            if used + len(data) > LARGEST_FOLDER:
                raise UsageError(f"The folder `{FOLDER}` holds 1 GB.", "Delete some of its files.")
            new = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
            stack.enter_context(os.fdopen(new, "wb")).write(data)
    except OSError as error:
        raise UsageError(f"The file cannot be saved in `{FOLDER}`: {error.strerror}.") from None
    return f"{FOLDER}/{name}"
