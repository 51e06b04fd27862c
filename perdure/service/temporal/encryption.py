"""Encrypts what Temporal keeps: arguments, results, summaries and the text of failures."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace

from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DefaultFailureConverterWithEncodedAttributes, PayloadCodec

from perdure.config.settings import Settings
from perdure.core.errors import PerdureError, UsageError

VARIABLE = "PERDURE_PAYLOAD_KEY"

_ENCODING = b"binary/encrypted"
_SHORTEST_KEY = 32
_NONCE_BYTES = 12


def applied_to(client: Client, settings: Settings) -> Client:
    """Returns a client with the encryption codec, if this home has a key or has ever had one."""
    keys = [key.strip() for key in (settings.get(VARIABLE) or "").split(",") if key.strip()]
    if any(len(key) < _SHORTEST_KEY for key in keys):
        cause = f"A key in {VARIABLE} needs at least {_SHORTEST_KEY} random characters."
        raise UsageError(cause, "`openssl rand -base64 32` makes one.")
    # Without a codec, a workflow would fail on a payload that it cannot read, and not wait.
    flag_file = settings.home / "service" / "payloads-were-encrypted"
    if not flag_file.exists():
        if not keys:
            return client
        (settings.folder("service") / flag_file.name).touch()
    converter = replace(
        client.data_converter,
        payload_codec=_Codec(keys),
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
    return Client(**client.config() | {"data_converter": converter})


class _Codec(PayloadCodec):
    """Encrypts payloads with AES-256-GCM. The first key encrypts, and all of them decrypt."""

    def __init__(self, keys: Sequence[str]) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        raw = [hashlib.sha256(key.encode()).digest() for key in keys]
        self._ciphers = {hashlib.sha256(key).hexdigest()[:16].encode(): AESGCM(key) for key in raw}

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [self._encrypted(payload) if self._ciphers else payload for payload in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [
            self._decrypted(p) if p.metadata.get("encoding") == _ENCODING else p for p in payloads
        ]

    def _encrypted(self, payload: Payload) -> Payload:
        (key_id, cipher), nonce = next(iter(self._ciphers.items())), os.urandom(_NONCE_BYTES)
        return Payload(
            metadata={"encoding": _ENCODING, "encryption-key-id": key_id},
            data=nonce + cipher.encrypt(nonce, payload.SerializeToString(), None),
        )

    def _decrypted(self, payload: Payload) -> Payload:
        if not (cipher := self._ciphers.get(payload.metadata["encryption-key-id"])):
            cause = f"A payload was encrypted with a key that {VARIABLE} does not hold."
            raise PerdureError(cause, "Add that key, after a comma, and restart the service.")
        nonce, ciphertext = payload.data[:_NONCE_BYTES], payload.data[_NONCE_BYTES:]
        return Payload.FromString(cipher.decrypt(nonce, ciphertext, None))
