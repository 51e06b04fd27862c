"""The `webhook:URL` channel: a JSON POST, signed as Standard Webhooks describes."""

import asyncio
import base64
import json
import re
from dataclasses import asdict

from perdure.channels.addresses import public_part
from perdure.channels.base import MaybeDelivered, Notification, Undelivered
from perdure.config.settings import Settings
from perdure.contracts.templates import Values, render_url
from perdure.core import signatures
from perdure.core.clock import now
from perdure.core.errors import PerdureError, UsageError
from perdure.core.messages import JsonObject
from perdure.network import http

SECRET = "PERDURE_WEBHOOK_SECRET"
SECONDS = 30.0
LARGEST_FILES = 5_000_000

_SHORTEST_KEY = 24
_ADDRESS = re.compile(r"https?://[^\s/?#]+(?:[/?#].*)?|\{secret\.\w+\}.*", re.I)


def check_address(url: str) -> None:
    if not _ADDRESS.fullmatch(url):
        raise UsageError(
            "`webhook:` needs a URL that starts with `https://` or `http://`.",
            "Write it like `webhook:https://example.com/hook` or `webhook:{secret.HOOK_URL}`.",
        )


def ensure_webhook_secret(settings: Settings, name: str = SECRET) -> str:
    """The signing secret, which is made and stored if there is none.

    This does blocking I/O, and raises PerdureError.
    """
    if secret := settings.get(name):
        return secret
    from filelock import FileLock

    from perdure.config.edit import set_value

    with FileLock(settings.folder() / "webhook.lock"):
        if not (secret := settings.get(name)):
            set_value(settings, name, secret := signatures.new_secret())
    return secret


class WebhookChannel:
    repeatable = True
    timeout = SECONDS + 10

    def __init__(self, url: str, values: Values, settings: Settings) -> None:
        self._template = url
        self._values = values
        self._settings = settings
        self._where = public_part(url)

    async def send(self, notification: Notification, key: str) -> str:
        try:
            url = render_url(self._template, {**self._values, "run": notification.run_id})
            signing_key = _key_of(await asyncio.to_thread(ensure_webhook_secret, self._settings))
        except PerdureError as error:
            raise Undelivered(str(error)) from None
        body = _payload(notification)
        status = await self._post(url, _headers(key, body, signing_key), body)
        answer = f"{self._where} answered with {status}."
        if 200 <= status < 300:
            return self._where
        if status >= 500:
            raise MaybeDelivered(answer)
        if status < 400:
            raise Undelivered(f"{answer} A redirect is not followed: give the final URL.")
        raise Undelivered(answer, passing=status in (408, 429))

    async def _post(self, url: str, headers: dict[str, str], body: bytes) -> int:
        def without_path(error: Exception) -> str:
            described = http.describe(url)
            return str(error).replace(described, self._where, 1) if described else str(error)

        try:
            response = await http.send(
                "POST",
                url,
                headers=headers,
                content=body,
                timeout=SECONDS,
                limit=0,
                follow_redirects=False,
            )
        except http.NotSent as error:
            raise Undelivered(without_path(error), error.passing) from None
        except http.NoAnswer as error:
            if error.partial is None:
                raise MaybeDelivered(without_path(error)) from None
            response = error.partial
        return response.status


def _payload(notification: Notification) -> bytes:
    event = {
        "type": f"perdure.{notification.kind}",
        "timestamp": notification.at.isoformat(),
        "data": {
            "run": notification.run_id,
            "contract": notification.contract,
            "subject": notification.subject,
            "text": notification.text,
            "link": notification.link,
            **(
                {"changed_files": asdict(notification.changed_files)}
                if notification.changed_files
                else {}
            ),
            **({"incomplete": notification.incomplete} if notification.incomplete else {}),
            **({"branch": notification.branch} if notification.branch else {}),
            **_files(notification),
        },
    }
    return json.dumps(event, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def _files(notification: Notification) -> JsonObject:
    files, notes, room = [], [*notification.file_notes], LARGEST_FILES
    for file in notification.files:
        if len(file.content) > room:
            notes.append(f"{file.name} does not fit: a webhook carries 5 MB of files.")
            continue
        room -= len(file.content)
        content = base64.b64encode(file.content).decode()
        files.append({"name": file.name, "media_type": file.media_type, "base64": content})
    return {"files": files, "file_notes": notes} if files or notes else {}


def _headers(message_id: str, body: bytes, signing_key: bytes) -> dict[str, str]:
    timestamp = str(int(now().timestamp()))
    return {
        "Content-Type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": signatures.standard(signing_key, message_id, timestamp, body),
    }


def _key_of(secret: str) -> bytes:
    if (key := signatures.key_in(secret)) and len(key) >= _SHORTEST_KEY:
        return key
    raise PerdureError(
        f"{SECRET} is not `{signatures.PREFIX}` and at least {_SHORTEST_KEY} bytes in base64.",
        f"Correct it, or have a new one made after `perdure config unset {SECRET}`.",
    )
