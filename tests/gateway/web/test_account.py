"""The pages of memory, skills, connections and grants."""

import asyncio
from datetime import timedelta

import pytest
from lxml import html

from perdure.core.clock import now
from perdure.store.tables.pairings import PairingRow
from tests.gateway.web.visitor import Visitor, buttons, words
from tests.support.oauth_server import CLIENT, OAuthServer, agree, visit
from tests.support.waiting import wait_for

SKILL = "---\nname: {name}\ndescription: Reports on disks.\n---\n\n{body}\n"


@pytest.fixture
def owner(site):
    return Visitor(site, "owner")


def notes(client):
    return [note.text for note in asyncio.run(client.memory.all())]


def typed(page):
    return [area.text or "" for area in html.fromstring(page.text).iter("textarea")]


def write_skill(top, name="disks", body="Run df."):
    (folder := top / name).mkdir(parents=True, exist_ok=True)
    (file := folder / "SKILL.md").write_text(SKILL.format(name=name, body=body))
    return file


def connect(client, server, name="work"):
    own = client.connections
    request = asyncio.run(own.request(name, issuer=server.url, client_id=CLIENT))
    asyncio.run(own.finish(agree(asyncio.run(own.begin(request)))))


def pair(site, name, profile, tools):
    names = dict.fromkeys(("id", "account", "name", "chat", "principal"), name)
    folder = str(site.client.settings.home / "workspaces" / name)
    row = PairingRow(**names, channel="telegram", profile=profile, workspace=folder, tools=tools)
    site.client.store.write_now(lambda db: db.add(row))


def sign_in_link(page):
    return html.fromstring(page.text).xpath("//a[.='Open the sign-in page']/@href")[0]


def test_a_note_is_added_edited_and_deleted_and_each_form_can_be_sent_twice(site, owner):
    page = owner.get("/memory")
    for label, text, left in [
        ("Add about me", "<b>Tea</b>", ["<b>Tea</b>"]),
        ("Save", "Coffee", ["Coffee"]),
        ("Delete for good", "", []),
    ]:
        sent = page
        page, second = (owner.press(sent, label, text=text) for _ in range(2))
        assert notes(site.client) == left
        assert text in words(page)
        assert second.status_code == (200 if left else 404)


@pytest.mark.parametrize("label", ["Save", "Delete for good"])
def test_a_note_that_was_changed_meanwhile_is_not_lost(site, owner, label):
    note = asyncio.run(site.client.memory.add("Tea"))
    page = owner.get("/memory")
    asyncio.run(site.client.memory.edit(note.id, "Green tea"))

    refused = owner.press(page, label, text="Coffee")
    assert (refused.status_code, notes(site.client)) == (409, ["Green tea"])
    assert "Green tea" in words(refused)
    assert ("Coffee" in typed(refused)) is (label == "Save")
    owner.press(refused, label)
    assert notes(site.client) == (["Coffee"] if label == "Save" else [])


def test_a_refused_note_keeps_its_text_and_anothers_cannot_be_reached(site, owner):
    note = asyncio.run(site.client.memory.add("Tea"))
    refused = owner.press(owner.get("/memory"), "Add about me", text="x" * 1500)
    assert "over their limit" in words(refused)
    assert "x" * 1500 in typed(refused)

    sam = Visitor(site, "sam")
    page = sam.get("/memory")
    assert "Tea" not in words(page)
    refused = sam.press(page, "Add about me", text="Mine", note=note.id, seen=note.revision)
    assert (refused.status_code, typed(refused), notes(site.client)) == (404, ["Mine"], ["Tea"])


def test_only_the_owner_chooses_a_profile(site, owner):
    asyncio.run(site.client.profiles.create("work"))
    saved = owner.press(owner.get("/memory?profile=work"), "Add about me", text="Tea")
    assert "Saved." in words(saved) and "Tea" in words(saved)
    assert (notes(site.client), notes(site.client.acting_as("owner", "work"))) == ([], ["Tea"])
    assert Visitor(site, "sam").get("/skills?profile=work").status_code == 404


def test_a_skill_is_edited_and_removed_and_both_are_undone(site, owner):
    file = write_skill(site.client.settings.home / "skills")
    before, after = file.read_text(), SKILL.format(name="disks", body="Run du.")
    page = owner.get("/skills/disks")
    refused = owner.press(page, "Save", text="No front matter")
    assert (refused.status_code, typed(refused)) == (400, ["No front matter"])
    for _ in range(2):
        assert "Run du." in words(owner.press(page, "Save", text=after))
    [edit] = asyncio.run(site.client.skills.history())

    for _ in range(2):
        removal = owner.press(page, "Remove skill")
        assert "Removed disks" in words(removal)
    assert not file.exists()
    assert "My late text" in words(owner.press(page, "Save", text="My late text"))
    owner.press(removal, "Undo this change")
    assert file.read_text() == after

    assert "-Run df.+Run du." in words(change := owner.get(f"/skill-history/{edit.id}"))
    for _ in range(2):
        assert "The change is undone." in words(owner.press(change, "Undo this change"))
    assert file.read_text() == before
    sam = Visitor(site, "sam")
    for path in ("/skills/disks", f"/skill-history/{edit.id}"):
        assert sam.get(path).status_code == 404


def test_a_skill_that_was_changed_meanwhile_is_not_lost(site, owner):
    write_skill(top := site.client.settings.home / "skills")
    page, mine = owner.get("/skills/disks"), SKILL.format(name="disks", body="Mine.")
    file = write_skill(top, body="Theirs.")
    refused = owner.press(page, "Save", text=mine)
    assert refused.status_code == 409
    assert "Theirs." in words(refused) and "Theirs." in file.read_text()
    owner.press(refused, "Save")
    assert file.read_text() == mine


def test_nobody_writes_a_shared_skill_or_sees_the_gateways_folder(site, tmp_path, monkeypatch):
    file = write_skill(tmp_path / "shared")
    (file.parent / ".git").mkdir()
    (file.parent / ".git/config").write_text("private")
    (site.client.settings.home / "config.yaml").write_text(
        f"skills: {{folders: [{tmp_path / 'shared'}]}}"
    )
    write_skill(tmp_path / ".agents/skills", "local")
    monkeypatch.chdir(tmp_path)
    before = file.read_text()
    seen = asyncio.run(site.client.skills.file("disks")).revision
    pair(site, "sam", "default", ["skills"])
    for name in ("owner", "sam"):
        person = Visitor(site, name)
        assert "local" not in words(person.get("/skills"))
        page = person.get("/skills/disks")
        assert "Run df." in words(page) and buttons(page) == []
        [csrf] = html.fromstring(page.text).xpath("//*[@name='csrf']/@value")
        for form in ({"text": before + "More.", "seen": seen}, {"do": "remove"}):
            assert person.post("/skills/disks", data={"csrf": csrf, **form}).status_code == 400
        assert person.get("/skills/disks?file=.git/config").status_code == 404
    assert file.read_text() == before


def test_a_skill_with_a_secret_is_not_saved_with_its_mask(site, owner):
    key = "ghp_" + "a1B2" * 9
    write_skill(site.client.settings.home / "skills", body=f"Use {key}.")
    page = owner.get("/skills/disks")
    assert key not in page.text and "Save" not in buttons(page)


def test_a_grant_is_revoked_and_only_the_owner_lifts_that(site, books, owner):
    def states(name):
        return [g.state for g in asyncio.run(site.client.acting_as(name).grants.in_force())]

    grant, sam = books.grant(), Visitor(site, "sam")
    books.grant(principal="sam")
    page = sam.press(sam.get("/grants"), "Revoke")
    assert (states("sam"), states("owner"), buttons(page)) == (["revoked"], ["granted"], [])
    [csrf] = html.fromstring(page.text).xpath("//*[@name='csrf']/@value")
    [own] = asyncio.run(site.client.acting_as("sam").grants.in_force())
    assert sam.post(f"/grants/{own.id}", data={"csrf": csrf, "do": "restore"}).status_code == 400
    assert sam.post(f"/grants/{grant.id}", data={"csrf": csrf, "do": "revoke"}).status_code == 404

    revoked = owner.press(owner.get("/grants"), "Revoke")
    for _ in range(2):
        granted = owner.press(revoked, "Grant again")
    assert (states("sam"), states("owner")) == (["revoked"], ["granted"])
    owner.press(granted, "Revoke")
    assert owner.press(revoked, "Grant again").status_code == 400
    assert states("owner") == ["revoked"]


def test_ending_a_standing_approval_keeps_the_tool_and_its_expiry(site, books, owner):
    until = books.grant(expires_at=now() + timedelta(hours=1)).expires_at
    books.grant(covers="git push")
    assert "git push" in words(page := owner.get("/grants"))
    assert "git push" not in words(owner.press(page, "Ask again"))
    [left] = asyncio.run(site.client.grants.in_force())
    assert (left.state, left.covers, left.expires_at) == ("granted", None, until)


@pytest.mark.parametrize("way", ["pasted", "on this machine", "device"])
def test_a_connection_is_signed_in_again(site, owner, way):
    with OAuthServer(has_device_flow=way == "device") as server:
        connect(site.client, server)
        listed = owner.get("/connections")
        page = owner.press(listed, "Sign in again")
        if way == "device":
            assert "enter the code WXYZ" in words(page)
        else:
            assert sign_in_link(owner.press(listed, "Sign in again")) == sign_in_link(page)
            final_url = agree(sign_in_link(page))
        if way == "pasted":
            assert 'value="nonsense"' in owner.press(page, "Finish", address="nonsense").text
            assert "Runs that waited" in words(owner.press(page, "Finish", address=final_url))
        elif way == "on this machine":
            assert "work is connected" in visit(final_url)[2]
        wait_for(lambda: "Sign in again" in buttons(owner.get("/connections")))
        assert server.sign_ins == 2


def test_a_connection_is_removed_only_by_its_owner(site, owner):
    with OAuthServer() as server:
        connect(site.client, server)
        connect(site.client.acting_as("sam"), server, "own")
        sam = Visitor(site, "sam")
        for label in ("Sign in again", "Remove own"):
            assert sam.press(sam.get("/connections"), label, name="work").status_code == 404
        page = owner.press(owner.get("/connections"), "Remove work")
    assert "its access is revoked" in words(page) and "No connections yet" in words(page)
    failed = sam.press(sam.get("/connections"), "Sign in again")  # Its server is gone.
    assert 'role="alert"' in failed.text


def test_odd_input_is_never_a_server_error(site, books, owner):
    write_skill(site.client.settings.home / "skills")
    [csrf] = html.fromstring(owner.get("/grants").text).xpath("//*[@name='csrf']/@value")
    grant, odd = books.grant(), "a\0\r\n/../%"
    query = dict.fromkeys(("file", "skill", "job", "jobs"), odd)
    for path in ("memory", "skills/disks", "skill-history/x", "connections", f"grants/{grant.id}"):
        assert owner.get(f"/{path}", params=query).status_code < 500
        for field in ("text", "note", "file", "name"):
            form = {"csrf": csrf, "text": "Tea", "do": "revoke", field: odd}
            assert owner.post(f"/{path}", params=query, data=form).status_code < 500, (path, field)


def test_shared_skills_are_only_for_those_whose_chat_can_read_them(site, tmp_path):
    file = write_skill(tmp_path / "shared")
    (file.parent / ".env").write_text("WORD=private")
    site.client.settings.config_file.write_text(f"skills: {{folders: [{tmp_path / 'shared'}]}}")
    pair(site, "kim", "default", ["files"])
    for name in ("sam", "kim"):
        person = Visitor(site, name)
        page = person.get("/skills")
        assert "disks" not in words(page)
        assert person.get("/skills/disks?file=.env").status_code == 404
        [csrf] = html.fromstring(page.text).xpath("//*[@name='csrf']/@value")
        for form in ({"file": ".env", "text": "x"}, {"do": "remove"}):
            assert person.post("/skills/disks", data={"csrf": csrf, **form}).status_code == 404


def test_a_paired_person_sees_the_profile_of_their_chat(site):
    asyncio.run(site.client.profiles.create("work"))
    pair(site, "sam", "work", ["memory"])
    sam = Visitor(site, "sam")
    assert "Tea" in words(sam.press(sam.get("/memory"), "Add about me", text="Tea"))
    assert notes(site.client.acting_as("sam", "work")) == ["Tea"]


def test_a_servers_unsafe_device_link_is_not_offered(site, owner):
    with OAuthServer(has_device_flow=True) as server:
        connect(site.client, server)
        server.device_page = "javascript:alert(1)"
        page = owner.press(owner.get("/connections"), "Sign in again")
        assert sign_in_link(page).startswith(server.url)
        owner.press(page, "Cancel")


def test_saving_keeps_the_characters_that_a_page_would_escape(site, owner):
    file = write_skill(site.client.settings.home / "skills", body="a\u2067b\u2069 \x85 c")
    before, page = file.read_text(), owner.get("/skills/disks")
    owner.press(page, "Save", text=typed(page)[0] + "More.")
    assert file.read_text() == before + "More."
    refused = owner.press(owner.get("/memory"), "Add about me", text=(text := "\u2067a" * 20_000))
    assert text in typed(refused)


def test_a_confirmation_is_shown_once_and_no_link_can_claim_one(owner):
    page = owner.get("/memory?did=note-saved")
    assert "Saved." not in words(page)
    saved = owner.press(page, "Add about me", text="Tea")
    assert "Saved." in words(saved)
    assert "Saved." not in words(owner.get(saved.url))


def test_a_sign_in_that_crashes_says_so_and_an_unknown_action_is_refused(site, owner, monkeypatch):
    with OAuthServer() as server:
        connect(site.client, server)
    monkeypatch.setattr("perdure.gateway.web.account.connections.sign_in_again", None)
    page = owner.get("/connections")
    assert "met an error" in words(owner.press(page, "Sign in again"))
    assert owner.press(page, "Sign in again", do="other").status_code == 400
