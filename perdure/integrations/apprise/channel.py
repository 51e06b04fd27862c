"""The channel for an apprise URL.

Each send has a process of its own. A thread could not be stopped, and would go on sending after its
run had timed out.
"""

import asyncio
import json
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from dataclasses import asdict, replace

from perdure.channels.addresses import fill_service_url, public_part
from perdure.channels.base import MaybeDelivered, Notification, Undelivered
from perdure.config import outbound
from perdure.config.settings import Settings
from perdure.contracts.templates import Values
from perdure.core.errors import PerdureError
from perdure.integrations.apprise import services

SECONDS = 120


class NotifyChannel:
    repeatable = False
    timeout = SECONDS + 30.0

    def __init__(self, url: str, values: Values) -> None:
        self._template = url
        self._values = values
        self._where = public_part(url)

    async def send(self, notification: Notification, key: str) -> str:
        try:
            services.require()
            url = fill_service_url(self._template, {**self._values, "run": notification.run_id})
        except PerdureError as error:
            raise Undelivered(str(error)) from None
        whole = replace(
            notification,
            text=notification.text_with_files,
            changed_files=None,
            branch=None,
            incomplete="",
            files=(),
        )
        fields = {name: value for name, value in asdict(whole).items() if name != "at"}
        job = json.dumps({"url": url, "letter": fields, "seconds": SECONDS}, ensure_ascii=False)
        match await _run_sender(job.encode(errors="replace")):
            case {"parts": int(parts)}:
                return self._where if parts == 1 else f"{self._where}, in {parts} parts"
            case {"undelivered": str(why), "passing": bool(passing)}:
                raise Undelivered(f"{self._where}: {why}", passing)
            case {"maybe": str(why)}:
                raise MaybeDelivered(f"{self._where}: {why}")
        raise MaybeDelivered(f"{self._where}: The send broke off, or took over {SECONDS} s.")


async def _run_sender(job: bytes) -> object:
    """Runs the sender, and returns its outcome or None.

    The URL goes through a pipe, since anyone can read a command line.
    """
    argv = (sys.executable, "-P", "-X", "utf8", "-m", "perdure.integrations.apprise.sender")
    env = {**os.environ, **await asyncio.to_thread(outbound.variables, Settings(), passwords=True)}
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=env
        )
    except OSError as error:
        raise Undelivered(f"apprise cannot be started: {error.strerror}.", passing=True) from None
    try:
        output, _ = await process.communicate(job)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    with suppress(ValueError):
        return json.loads(output)
    return None
