import asyncio

from perdure.connections.errors import SignInNeeded
from perdure.effects import sign_in_waits
from perdure.store import connections
from tests.gateway.web.visitor import Visitor, words
from tests.support.oauth_server import CLIENT, OAuthServer, agree


def test_a_sign_in_ends_at_the_gateway_only_in_its_owners_browser(site, books):
    own, back = site.client.connections, f"{site.url}/connected"
    with OAuthServer() as server:
        request = own.request("work", issuer=server.url, client_id=CLIENT, redirect_uri=back)
        link = asyncio.run(own.begin(asyncio.run(request)))
        books.store.write_now(sign_in_waits.park, books.start().run.id, SignInNeeded("work", "no"))
        row = books.store.read_now(connections.get, "owner", "work")
        books.store.write_now(connections.set_link, row, link)
        owner = Visitor(site, "owner")
        assert link in owner.get("/inbox").text.replace("&amp;", "&")

        final_url = agree(link)
        assert "/connect ADDRESS" in words(Visitor(site).get(final_url))
        assert Visitor(site, "mallory").get(final_url).status_code == 404
        assert "work is connected" in words(owner.get(final_url))
    assert "Nothing waits for you" in words(owner.get("/inbox"))
