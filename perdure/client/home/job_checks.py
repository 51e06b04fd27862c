"""The doctor's checks of connections, schedules, contracts, waiting runs and effects in doubt."""

import asyncio

from perdure.client import Client
from perdure.client.access import connections
from perdure.client.home import attention, readiness
from perdure.client.home.check_outcome import MOST_NAMED, CheckOutcome, CheckStatus, first_few
from perdure.client.home.unattended import of_applied
from perdure.client.schedules import job_files
from perdure.config import host_name
from perdure.core.errors import PerdureError
from perdure.core.ids import short
from perdure.core.states import EffectState, RunStatus


async def check_waiting(client: Client) -> CheckOutcome:
    if waiting := await run_ids(client, RunStatus.WAITING):
        fix = f"See what is asked: perdure runs watch {waiting[0]}"
        return CheckOutcome(
            CheckStatus.ADVICE, f"These runs wait for a person: {first_few(waiting)}.", fix
        )
    return CheckOutcome(CheckStatus.OK, "none waits for a person")


async def check_connections(client: Client) -> CheckOutcome:
    found = await asyncio.to_thread(connections.of_home, client.settings, client.principal)
    if lapsed := [each for each in found if each.problem]:
        causes = (f"{each.name} needs a sign-in: {each.problem}." for each in lapsed)
        raise PerdureError("\n".join(causes), f"Run `perdure connect {lapsed[0].name}`.")
    names = first_few(each.name for each in found)
    return CheckOutcome(CheckStatus.OK, f"{names} (no server was asked)" if found else "none")


async def check_schedules(client: Client) -> CheckOutcome:
    if overdue := attention.needed(client.settings, client.principal).overdue:
        raise PerdureError(
            f"These are overdue: {first_few(late.contract for late in overdue)}.",
            "Run `perdure up`. If the service is up already, see `perdure schedules list`, and "
            "restart it with `perdure down`.",
        )
    return CheckOutcome(CheckStatus.OK, "none is overdue")


async def check_job_files(client: Client) -> CheckOutcome:
    found = []
    if readiness.has_store(client.settings):
        host = host_name.own(client.settings)
        found = await client.store.read(job_files.displaced, client.principal, host)
    if not found:
        return CheckOutcome(CheckStatus.OK, "every applied contract's files are in place")
    return CheckOutcome(
        CheckStatus.PROBLEM if any(each.stops_runs for each in found) else CheckStatus.ADVICE,
        "\n".join(f"{each.contract}: {each.cause}." for each in found),
        "Run `perdure apply FOLDER` where the files are now. A move alone needs no new proof. "
        "To remove a job: perdure schedules delete NAME",
    )


async def check_unattended(client: Client) -> CheckOutcome:
    has_store = readiness.has_store(client.settings)
    waits = (
        await client.store.read(of_applied, client.principal, client.settings) if has_store else []
    )
    if not waits:
        return CheckOutcome(
            CheckStatus.OK, "no applied contract needs another line to run unattended"
        )
    name, first = waits[0]
    others = {other for other, _ in waits} - {name}
    more = f" `perdure validate` has more to say of: {first_few(sorted(others))}." if others else ""
    return CheckOutcome(CheckStatus.ADVICE, f"{name}: {first.cause}", f"{first.fix}{more}")


async def check_doubts(client: Client) -> CheckOutcome:
    if readiness.has_store(client.settings) and (
        doubts := await client.effects.newest(state=EffectState.IN_DOUBT, limit=MOST_NAMED + 1)
    ):
        named = first_few(f"{short(effect.id)} ({effect.tool})" for effect in doubts)
        raise PerdureError(
            f"Nobody knows whether these happened: {named}.",
            f"Find out, then: perdure effects resolve {short(doubts[0].id)} --happened"
            "  (or --did-not-happen)",
        )
    return CheckOutcome(CheckStatus.OK, "none is in doubt")


async def run_ids(client: Client, status: RunStatus) -> list[str]:
    if not readiness.has_store(client.settings):
        return []
    return [short(run.id) for run in await client.runs.newest(status=status, limit=MOST_NAMED + 1)]
