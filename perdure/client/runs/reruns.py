"""Starts a run again, with the same inputs."""

import asyncio

from perdure.client.base import Resource
from perdure.client.runs.available_contracts import AvailableContracts
from perdure.client.runs.idempotency import start_once
from perdure.client.runs.resource import Runs
from perdure.client.runs.views import RunView
from perdure.client.schedules.webhooks import WebhookDelivery, Webhooks
from perdure.client.validation import preflight
from perdure.contracts.params import check_values
from perdure.core.errors import NotFound, UsageError
from perdure.core.ids import OWNER
from perdure.core.messages import JsonObject
from perdure.core.states import RunCause


class Reruns(Resource):
    def is_offered(self, run: RunView) -> bool:
        is_job = not (run.session or run.cause.is_trial)
        is_allowed = self.principal == OWNER or run.cause is not RunCause.WEBHOOK
        return is_job and is_allowed and not (run.status.is_open or run.pruned_at)

    async def start(self, prefix: str, *, key: str) -> RunView:
        """For a person who is not at this machine's terminal. The same `key` gives the same run.

        What the owner started by hand or by a webhook runs from its file as it is now. Any other
        run is started by its contract's name, so that a pause or a withdrawn offer holds.
        """
        runs = Runs(self.client)
        earlier = await runs.get(prefix)
        cause = (await runs.get(earlier.parent)).cause if earlier.parent else earlier.cause
        from_file = self.principal == OWNER and cause in (RunCause.MANUAL, RunCause.WEBHOOK)
        if not self.is_offered(earlier):
            why = "It is still open, was pruned, or is a turn, a trial or a webhook's run."
            raise UsageError(f"This run cannot be started again from here. {why}")

        async def start(name: str) -> RunView:
            if from_file:
                checked, values, trigger = await self.prepare(earlier)
                return await runs.start(
                    checked, values, dry_run=earlier.dry_run, key=name, trigger=trigger
                )
            contracts = AvailableContracts(self.client)
            try:
                await contracts.get(earlier.contract)
            except NotFound:
                raise UsageError(
                    f"`{earlier.contract}` is no longer a job.", "Apply it again."
                ) from None
            await runs.request_items_again(earlier.id)
            return await contracts.start(
                earlier.contract, earlier.inputs, dry_run=earlier.dry_run, key=name
            )

        return await start_once(self.client, key, ["again", earlier.id], start)

    async def prepare(
        self, earlier: RunView, model: str | None = None
    ) -> tuple[preflight.CheckedContract, JsonObject, WebhookDelivery | None]:
        """The contract's file as it is now, with the run's inputs and its webhook.

        Items that the run set aside become due again.
        """
        runs = Runs(self.client)
        path, chosen = await runs.origin(earlier.id)
        checked = await asyncio.to_thread(
            preflight.check,
            path,
            self.settings,
            model=model or chosen,
            principal=self.principal,
            to_run=True,
        )
        values = check_values(checked.contract.inputs, earlier.inputs, "input")
        trigger = await Webhooks(self.client).trigger_of(earlier.id)
        await runs.request_items_again(earlier.id)
        return checked, values, trigger
