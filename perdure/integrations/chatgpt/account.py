"""The home's one ChatGPT account. OpenAI wants its tokens kept locally, so they are in a file."""

import asyncio
import base64
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from perdure.config.settings import Settings
from perdure.connections import encryption
from perdure.core import masking
from perdure.core.errors import PerdureError
from perdure.core.text import write_text
from perdure.integrations.chatgpt.names import NAME

T = TypeVar("T")


class Tokens(BaseModel):
    access: str = Field(repr=False)
    refresh: str = Field(repr=False)
    refresh_at: float
    expires_at: float


class Account(BaseModel):
    host_id: str = ""
    """How OpenAI knows this installation. It outlasts every sign-in."""
    principal: str | None = None
    """Who signed in. It stays when the sign-in lapses, so that their runs wait for a new one."""
    issuer: str = ""
    client_id: str = ""
    """The client that OpenAI issued for this person and installation."""
    subject: str = ""
    encrypted_tokens: str = ""


def read(settings: Settings) -> Account:
    try:
        return Account.model_validate_json(_file(settings).read_bytes())
    except (OSError, ValidationError):
        return Account()


def write(settings: Settings, account: Account, tokens: Tokens | None) -> None:
    """Replaces the account and its tokens in one step. Call it under `exclusively`."""
    text = ""
    if tokens:
        _mask(tokens)
        encrypted = encryption.key(settings).encrypt(tokens.model_dump_json(), _label(account))
        text = base64.b64encode(encrypted).decode()
    try:
        stored = account.model_copy(update={"encrypted_tokens": text})
        write_text(_file(settings), stored.model_dump_json())
    except OSError as error:
        cause = f"{_file(settings)} cannot be written: {error.strerror}."
        raise PerdureError(cause, "Check its permissions and the free disk space.") from None


def tokens_of(settings: Settings, account: Account) -> Tokens | None:
    key = encryption.existing_key(settings)
    try:
        text = key and key.decrypt(base64.b64decode(account.encrypted_tokens), _label(account))
    except ValueError:
        return None
    if not text:
        return None
    _mask(tokens := Tokens.model_validate_json(text))
    return tokens


async def exclusively(settings: Settings, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Does the work under a lock that ends with its process.

    It has a thread of its own, since a cancelled refresh would lose the only valid refresh token.
    """

    def locked() -> T:
        with FileLock(settings.folder() / f"{NAME}.lock"):
            return asyncio.run(work())

    return await asyncio.to_thread(locked)


def _mask(tokens: Tokens) -> None:
    masking.remember(masking.connection_label(NAME), "", (tokens.access, tokens.refresh))


def _label(account: Account) -> str:
    return f"{NAME} {account.principal} {account.issuer} {account.client_id}"


def _file(settings: Settings) -> Path:
    return settings.home / f"{NAME}.json"
