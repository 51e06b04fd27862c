"""A person who answers every approval, and remembers what was asked."""

import asyncio
from typing import NamedTuple

from perdure.client import Client
from perdure.config.settings import Settings
from perdure.store import effects


class Asked(NamedTuple):
    tool: str
    arguments: dict
    why: str


async def _answer_until(client, is_over, approve):
    asked = []
    async with asyncio.timeout(120):
        while not await is_over():
            for approval in await client.approvals.pending():
                effect = await client.store.read(effects.get, approval.effect)
                asked.append(Asked(approval.tool, approval.arguments, effect.reason))
                await client.approvals.answer(approval.id, approved=approve)
            await asyncio.sleep(0.05)
    return asked


async def asked_in_turn(talker, text, *, approve=False):
    turn = await talker.send(text)

    async def is_over():
        return not (await talker.now(turn)).status.is_open

    return await _answer_until(talker.client, is_over, approve)


def asked_in_run(user, run_id):
    """Denies each call."""

    async def deny():
        client = Client(Settings(user.env), user.name)

        async def is_over():
            return not (await client.runs.get(run_id)).status.is_open

        try:
            return await _answer_until(client, is_over, approve=False)
        finally:
            client.store.close()

    return asyncio.run(deny())


def values(asked, argument):
    return [approval.arguments.get(argument) for approval in asked]
