import asyncio

from tests.support.oauth_server import CLIENT, OAuthServer, agree
from tests.support.waiting import eventually


async def test_a_job_with_no_target_is_signed_in_again_from_its_owners_phone(bot, user):
    ann = await bot.pair("ann")
    with OAuthServer() as server:
        request = await ann.connections.request("work", issuer=server.url, client_id=CLIENT)
        await ann.connections.finish(agree(await ann.connections.begin(request)))
        server.revoke_all()
        job = user.contract(
            sources=[{"url": f"{server.url}/inbox?access_token={{connection.work}}"}],
            steps=[{"tool": "read_file", "arguments": {"path": "job.yaml"}}],
        )
        run = await asyncio.to_thread(user.json, "run", job, "--detach", name=ann.principal)
        notice = await bot.hear("needs a sign-in")
        link = (await ann.connections.get("work")).link
        assert link in notice.raw.replace("&amp;", "&")
        await bot.ask("ann", f"/connect {agree(link)}", "is connected")

        async def has_succeeded():
            return (await owner.runs.get(run["id"])).status == "succeeded"

        owner = ann.acting_as(ann.principal, "default")
        await eventually(has_succeeded)
    assert sum("needs a sign-in" in text for text in bot.texts()) == 1


async def test_an_account_with_limited_tools_cannot_sign_the_owner_in(bot):
    owner = await bot.pair("kid", principal="owner", tools=["read_file"])
    with OAuthServer() as server:
        request = await owner.connections.request("home", issuer=server.url, client_id=CLIENT)
        address = agree(await owner.connections.begin(request))
        await bot.ask("kid", f"/connect {address}", "cannot sign the owner in")
        assert "home" not in [each.name for each in await owner.connections.all()]
