from datetime import timedelta

from sqlmodel import select

from perdure import service
from perdure.client.access.sign_ins import BROWSER_LIFETIME, LINK_LIFETIME
from perdure.store.tables.sign_ins import SignInRow
from tests.gateway.web.visitor import Visitor, link_for, words
from tests.support.http_server import serving


def age(store, by):
    def change(db):
        for row in db.exec(select(SignInRow)):
            row.created_at, row.expires_at = row.created_at - by, row.expires_at - by

    store.write_now(change)


def test_a_link_outlasts_previews_and_lets_in_one_browser(site, books):
    link, first, second = link_for(site, "sam"), Visitor(site), Visitor(site)
    preview, offer = second.get(link), first.get(link)
    assert "Sign in as sam" in words(preview)
    assert second.get("/inbox").status_code == 401

    inbox = first.press(offer, "Sign in")
    assert "Nothing waits for you" in words(inbox)
    assert second.press(preview, "Sign in").status_code == second.get(link).status_code == 410
    assert second.get("/inbox").status_code == 401

    cookie = inbox.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie and "Secure" not in cookie
    for secret in (link.rpartition("/")[2], *first.cookies.values()):
        assert secret not in str(books.rows())


def test_a_double_click_signs_in_though_the_first_answer_is_lost(site):
    sam = Visitor(site)
    offer = sam.get(link_for(site, "sam"))
    sam.press(offer, "Sign in")
    sam.cookies.clear()
    assert sam.press(offer, "Sign in").status_code == 200


def test_links_and_cookies_expire(site, store):
    sam, late = Visitor(site, "sam"), Visitor(site)
    offer = late.get(link_for(site, "kim"))

    age(store, LINK_LIFETIME + timedelta(seconds=1))
    assert late.press(offer, "Sign in").status_code == 410
    assert sam.get("/inbox").status_code == 200
    age(store, BROWSER_LIFETIME)
    assert sam.get("/inbox").status_code == 401


def test_signing_out_ends_the_cookie_and_needs_a_form_of_the_inbox(site):
    sam, kim = Visitor(site, "sam"), Visitor(site, "kim")
    page, kept = sam.get("/inbox"), dict(sam.cookies)

    for origin in ("https://elsewhere.test", "http://127.0.0.1:1", "null", "http://["):
        assert sam.press(page, "Sign out", {"Origin": origin}).status_code == 403
    assert sam.press(page, "Sign out", csrf="é").status_code == 403
    assert kim.press(page, "Sign out").status_code == 403
    assert sam.press(page, "Sign out", more="x" * 2**20).status_code == 413

    assert "You are signed out" in words(sam.press(page, "Sign out", {"Origin": site.url}))
    sam.cookies.update(kept)
    assert (sam.get("/inbox").status_code, kim.get("/inbox").status_code) == (401, 200)


def test_the_inbox_goes_only_by_its_own_names(site, store_settings):
    (store_settings.home / "config.yaml").write_text(
        "serve: {host: Desk.test, public_url: 'https://inbox.test/perdure'}"
    )
    sam = Visitor(site)
    expected = dict.fromkeys(("localhost:1", "[::1]:2", "desk.test:3", "inbox.test"), 401)
    expected |= dict.fromkeys(("other.test", "127.0.0.1.other.test", "localhost.test", "["), 421)
    assert {h: sam.get("/inbox", headers={"Host": h}).status_code for h in expected} == expected

    offer = sam.get(link_for(site, "sam"))
    [answer] = sam.press(offer, "Sign in", {"Origin": "https://inbox.test"}).history
    assert "Secure" in answer.headers["set-cookie"]
    assert answer.headers["location"] == "../inbox"


def test_one_browser_is_signed_in_to_two_homes(site, tmp_path):
    sam = Visitor(site, "sam")
    with serving({"PERDURE_HOME": str(tmp_path / "other")}) as other:
        assert sam.get(f"{other.url}/inbox").status_code == 401
        sam.press(sam.get(link_for(other, "kim")), "Sign in")
        assert "for kim" in words(sam.get(f"{other.url}/inbox"))
    assert "for sam" in words(sam.get("/inbox"))


def test_the_command_makes_links_and_ends_them(user, served):
    assert "perdure serve" in user.cli("inbox", "--web", code=1).err
    assert "one of them" in user.cli("inbox", "--web", "--sign-out", code=2).err
    with service.gateway_presence(user.home.settings) as announce:
        announce(served.url)
        used, unused = user.cli("inbox", "--web").out.strip(), user.json("inbox", "--web")["url"]
    me, other = Visitor(served), Visitor(served, f"not-{user.name}")
    assert user.name in words(me.press(me.get(used), "Sign in"))

    assert user.json("inbox", "--sign-out") == {"principal": user.name, "browsers": 1, "links": 1}
    assert (me.get("/inbox").status_code, me.get(unused).status_code) == (401, 410)
    assert other.get("/inbox").status_code == 200


def test_a_browser_that_mistypes_an_address_gets_a_page(site):
    as_browser = {"Accept": "text/html,*/*"}
    stranger, ann = Visitor(site), Visitor(site, "ann")

    for path in ("/inbox/", "/inbx", "/sign-out"):
        page = stranger.get(path, headers=as_browser)
        assert (page.status_code, "Sign in with a link" in words(page)) == (401, True)
    assert ann.get("/inbox/history/", headers=as_browser).url.path == "/inbox/history"
    lost = ann.get("/inbx", headers=as_browser)
    assert (lost.status_code, "Go to the inbox" in words(lost)) == (404, True)
