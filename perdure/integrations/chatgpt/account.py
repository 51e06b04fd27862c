"""The home's one ChatGPT account. OpenAI wants its tokens kept locally, so they are in a file."""

import asyncio
import base64
import uuid
from collections.abc import Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from perdure.config.settings import Settings
from perdure.connections import encryption, local_files
from perdure.connections.errors import TokenWithheld
from perdure.core import masking
from perdure.core.errors import PerdureError
from perdure.core.text import write_text
from perdure.integrations.chatgpt.names import NAME

T = TypeVar("T")

_FILE = f"{NAME}.json"


class PlanTokens(BaseModel):
    access: str = Field(repr=False)
    refresh: str = Field(repr=False)
    refresh_at: float
    expires_at: float


class Account(BaseModel):
    principal: str
    issuer: str = ""
    client_id: str = ""
    """The client that OpenAI issued for this person."""
    subject: str = ""
    """Set by a finished sign-in. It stays after a lapse, so that runs wait for a new one."""
    encrypted_tokens: str = ""


def signed_in(settings: Settings) -> Account | None:
    found = map(_read, local_files.of_everyone(settings, _FILE))
    return next((account for account in found if account and account.subject), None)


def of(settings: Settings, principal: str) -> Account:
    """The principal's account, which may be new. Raises TokenWithheld."""
    if (holder := signed_in(settings)) and holder.principal != principal:
        cause = "Someone else has signed in to ChatGPT in this home, and a plan is not shared."
        raise TokenWithheld(cause, "Use a home of your own, or an API key with `openai/MODEL`.")
    return _read(local_files.folder_of(settings, principal) / _FILE) or Account(principal=principal)


def host_id(settings: Settings) -> str:
    """How OpenAI knows this installation, over all sign-ins. Call it under `exclusively`."""
    file = settings.home / f"{NAME}-host-id"
    with suppress(OSError, ValueError):
        return uuid.UUID(file.read_text()).urn
    _write(file, made := uuid.uuid4().urn)
    return made


def write(settings: Settings, account: Account, tokens: PlanTokens | None) -> None:
    """Replaces the account and its tokens in one step. Call it under `exclusively`."""
    text = ""
    if tokens:
        _mask(tokens)
        encrypted = encryption.key(settings).encrypt(tokens.model_dump_json(), _label(account))
        text = base64.b64encode(encrypted).decode()
    stored = account.model_copy(update={"encrypted_tokens": text})
    _write(local_files.folder_of(settings, account.principal) / _FILE, stored.model_dump_json())


def tokens_of(settings: Settings, account: Account) -> PlanTokens | None:
    key = encryption.existing_key(settings)
    try:
        text = key and key.decrypt(base64.b64decode(account.encrypted_tokens), _label(account))
    except ValueError:
        return None
    if not text:
        return None
    _mask(tokens := PlanTokens.model_validate_json(text))
    return tokens


async def exclusively(settings: Settings, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Does the work under a lock that ends with its process.

    It has a thread of its own, since a cancelled refresh would lose the only valid refresh token.
    """

    def locked() -> T:
        with FileLock(settings.folder() / f"{NAME}.lock"):
            return asyncio.run(work())

    return await asyncio.to_thread(locked)


def _mask(tokens: PlanTokens) -> None:
    masking.remember(masking.connection_label(NAME), "", (tokens.access, tokens.refresh))


def _label(account: Account) -> str:
    return f"{NAME} {account.principal} {account.issuer} {account.client_id}"


def _read(file: Path) -> Account | None:
    try:
        return Account.model_validate_json(file.read_bytes())
    except (OSError, ValidationError):
        return None


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_text(file, text)
    except OSError as error:
        cause = f"{file} cannot be written: {error.strerror}."
        raise PerdureError(cause, "Check its permissions and the free disk space.") from None
