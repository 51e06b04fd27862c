"""Encrypts the records of connections, with a key that is never in the database.

The key is a secret in the home's `.env`. So it is masked, hidden from tools and commands, and left
out of a backup, as every other secret is.
"""

import hashlib
import os
import secrets

from filelock import FileLock

from perdure.config import edit, personal_accounts
from perdure.config.settings import Settings
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE

VARIABLE = personal_accounts.CONNECTION_KEY

_SHORTEST_KEY = 32
_NONCE_BYTES = 12


class Key:
    """AES-256-GCM. A value opens only under its own label, so it cannot be moved to another row."""

    def __init__(self, text: str) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        raw = hashlib.sha256(text.encode(errors="replace")).digest()
        self.id = hashlib.sha256(raw).hexdigest()[:16]
        self._cipher = AESGCM(raw)

    def encrypt(self, value: str, label: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, value.encode(), label.encode())

    def decrypt(self, data: bytes, label: str) -> str | None:
        """None if another key or label encrypted it."""
        from cryptography.exceptions import InvalidTag

        nonce, ciphertext = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
        try:
            return self._cipher.decrypt(nonce, ciphertext, label.encode()).decode()
        except (InvalidTag, ValueError):
            return None


def existing_key(settings: Settings) -> Key | None:
    text = settings.for_profile(DEFAULT_PROFILE).get(VARIABLE)
    if text and len(text) < _SHORTEST_KEY:
        cause = f"{VARIABLE} needs at least {_SHORTEST_KEY} random characters."
        raise UsageError(cause, "`openssl rand -base64 32` makes a key.")
    return Key(text) if text else None


def key(settings: Settings) -> Key:
    """The home's key, which is made on first use. This does blocking I/O."""
    if found := existing_key(settings):
        return found
    with FileLock(settings.folder() / "connection-key.lock"):
        if found := existing_key(settings):
            return found
        text = secrets.token_urlsafe(32)
        edit.set_variable(settings.for_profile(DEFAULT_PROFILE), VARIABLE, text)
        return Key(text)
