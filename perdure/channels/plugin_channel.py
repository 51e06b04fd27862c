"""A channel from a plugin."""

from pathlib import Path

from perdure.channels.base import MaybeDelivered, Notification, Undelivered
from perdure.config.settings import Settings
from perdure.contracts.templates import Values, render
from perdure.core.errors import PerdureError
from perdure.registry.callbacks import CallbackError, reason
from perdure.registry.plugin import Sender


class PluginChannel:
    def __init__(
        self, sender: Sender, target: str, workspace: Path, values: Values, settings: Settings
    ) -> None:
        self._scheme, _, self._address = (part.strip() for part in target.partition(":"))
        self._sender = sender
        self._workspace = workspace
        self._values = values
        self._settings = settings
        self.repeatable = sender.idempotent
        self.timeout = sender.timeout + 5

    async def send(self, letter: Notification, key: str) -> str:
        masker = self._settings.masker(self._values.get("secret", ()))
        try:
            address = render(self._address, {**self._values, "run": letter.run_id})
        except PerdureError as error:
            raise Undelivered(str(error)) from None
        facts = {
            "subject": letter.subject,
            "text": letter.text_with_files,
            "kind": letter.kind.value,
            "key": key,
            "profile": self._settings.profile,
            "run": letter.run_id,
            "contract": letter.contract,
            "workspace": self._workspace,
            "secret": self._settings.get,
        }
        try:
            said = await self._sender.callback.call(
                facts, self._sender.timeout, masker, address=address
            )
        except CallbackError as trouble:
            raise MaybeDelivered(f"The channel `{self._scheme}` {trouble}.") from None
        if isinstance(said, str) or said is False:
            why = reason(said or "it gave no reason", masker)
            raise Undelivered(f"The channel `{self._scheme}` did not send it: {why}.")
        return self._scheme
