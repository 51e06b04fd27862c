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

    async def send(self, notification: Notification, key: str) -> str:
        masker = self._settings.masker(self._values.get("secret", ()))
        try:
            address = render(self._address, {**self._values, "run": notification.run_id})
        except PerdureError as error:
            raise Undelivered(str(error)) from None
        facts = {
            "subject": notification.subject,
            "text": notification.text_with_files,
            "kind": notification.kind.value,
            "key": key,
            "profile": self._settings.profile,
            "run": notification.run_id,
            "contract": notification.contract,
            "workspace": self._workspace,
            "secret": self._settings.get,
        }
        try:
            result = await self._sender.callback.call(
                facts, self._sender.timeout, masker, address=address
            )
        except CallbackError as error:
            raise MaybeDelivered(f"The channel `{self._scheme}` {error}.") from None
        if isinstance(result, str) or result is False:
            why = reason(result or "it gave no reason", masker)
            raise Undelivered(f"The channel `{self._scheme}` did not send it: {why}.")
        return self._scheme
