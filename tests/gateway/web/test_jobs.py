"""Jobs are seen, controlled, made and edited from the pages."""

import json

import pytest
from lxml import html

from perdure.client.access import authors
from perdure.client.jobs import contract_file
from perdure.store.database import Store
from tests.gateway.web.visitor import Visitor, buttons, words

CONTRACT = """\
# Keep this comment.
outcome: A note is made.
trigger: {every: 24h}
steps:
  - finish: {outcome: done, report: Hello.}
budget: {time: 1m}
verifier: {report: {matches: .}}
consumer: {name: me, decides: Nothing.}
"""
CHECK = "Check and see the plan"


@pytest.fixture
def author(user, served, monkeypatch):
    """The home is shared, so its settings cannot name this test's principal."""
    monkeypatch.setattr(authors, "OWNER", user.name)
    return Visitor(served, user.name)


@pytest.fixture
def file(user):
    (path := user.work / "job.yaml").write_bytes(CONTRACT.replace("\n", "\r\n").encode())
    user.applied.add("job")
    user.cli("apply", path, "--unproven")
    return path


def typed_in(page):
    return (html.fromstring(page.text).xpath("//textarea")[0].text or "").removeprefix("\n")


def edit(author, text, page=None):
    return author.press(page or author.get("/jobs/job/edit"), CHECK, text=text)


def applied(user):
    return user.json("schedules", "show", "job")


def test_anyone_controls_their_own_job_and_nobody_elses(user, served, file):
    me, sam = Visitor(served, user.name), Visitor(served, f"sam-{user.name}")
    assert "job Not run yet $0.00 this month A note is made. Next start: in" in words(
        me.get("/jobs")
    )
    page = me.get("/jobs/job")
    assert str(file) not in page.text

    first, second = (me.press(page, "Run now").url.path for _ in range(2))
    assert first == second
    user.wait(first.removeprefix("/runs/"))
    page = me.get("/jobs/job")
    assert "job Healthy" in words(page)
    assert f'href="..{first}"' in page.text

    assert "No jobs yet" in words(sam.get("/jobs"))
    csrf = html.fromstring(sam.get("/jobs").text).xpath("//input[@name='csrf']/@value")[0]
    for action in ("run", "pause", "resume", "delete"):
        assert sam.post("/jobs/job", data={"csrf": csrf, "do": action}).status_code == 404
    assert sam.get("/jobs/job").status_code == 404

    paused = me.press(page, "Pause")
    assert applied(user)["paused"]
    assert "job Healthy" in words(me.press(paused, "Resume"))
    for _ in range(2):
        assert "Deleted." in words(me.press(page, "Delete job"))
    assert user.json("schedules", "list") == []
    assert file.exists()


def test_only_the_owner_and_those_named_write_contracts(site, store_settings):
    sam, owner = Visitor(site, "sam"), Visitor(site, "owner")
    csrf = html.fromstring(sam.get("/jobs").text).xpath("//input[@name='csrf']/@value")[0]
    paths = ("/new-job/blank", "/new-job/from/disk-check", "/jobs/a/edit", "/jobs/a/plan")
    for path in paths:
        assert sam.get(path).status_code == 403
        assert sam.post(path, data={"csrf": csrf, "name": "a", "text": "b"}).status_code == 403
    assert "disk-check" not in sam.get("/new-job").text
    assert "disk-check" in owner.get("/new-job").text
    assert "Describe it" in words(owner.get("/new-job"))
    store_settings.config_file.write_text("serve: {chat_users: [sam]}")
    assert "Describe it" not in words(sam.get("/new-job"))  # A guest's chat cannot schedule.
    described = sam.get("/new-job/described?text=a%26b", follow_redirects=False)
    assert described.headers["location"] == "../chat?text=Make+this+a+scheduled+job%3A+a%26b"

    store_settings.config_file.write_text("serve: {authors: [sam]}")
    assert "Edit my-job" in words(sam.press(sam.get("/new-job/blank"), "Continue"))
    assert owner.get("/jobs/my-job/edit").status_code == 404

    (profile := store_settings.for_profile("work")).profile_folder.mkdir(parents=True)
    profile.config_file.write_text("serve: {authors: [kim]}")
    assert [authors.is_author(profile, name) for name in ("sam", "kim")] == [True, False]

    store_settings.config_file.write_text("")
    assert sam.get("/jobs/my-job/edit").status_code == 403


def test_a_token_of_an_author_is_no_sign_in(user, served, author):
    token = user.json("tokens", "create")["token"]
    [cookie] = author.cookies.keys()
    for headers in ({"Authorization": f"Bearer {token}"}, {"Cookie": f"{cookie}={token}"}):
        assert Visitor(served).get("/new-job/blank", headers=headers).status_code == 401
    assert Visitor(served).get(f"/sign-in/{token}").status_code == 410


def test_a_ready_job_is_proven_and_then_scheduled(user, author):
    form = author.get("/new-job/from/disk-check")
    answers = {"input.folder": str(user.work), "input.percent": "100", "when": "07:30"}
    wrong = author.press(form, "See the plan", **answers | {"input.percent": "lots", "name": "A b"})
    assert "A name has up to 64" in words(wrong)
    assert html.fromstring(wrong.text).xpath("//input[@aria-invalid]/@value") == ["lots", "A b"]

    for _ in range(2):
        plan = author.press(form, "See the plan", **answers, name="job")
    for shown in (f"{user.work} is under 100% full", "At 07:30 every day", "It costs nothing"):
        assert shown in words(plan)
    assert "Schedule it" not in buttons(plan)
    forced = author.press(plan, "Run it once", do="apply")
    assert "It needs a successful run" in words(forced)

    for _ in range(2):
        author.press(plan, "Run it once")
    [run] = user.runs()
    user.wait(run["id"])
    assert author.get("/jobs/job/proof").text == "nothing_to_report"
    user.applied.add("job")
    plan = author.get("/jobs/job/plan")
    assert "Applied." in words(author.press(plan, "Schedule it"))
    assert "applied or discarded already" in words(author.press(plan, "Schedule it"))
    assert applied(user)["trigger"]["cron"] == "30 7 * * *"
    assert user.json("apply", applied(user)["file"], "--plan")[0]["action"] == "unchanged"
    assert "That name is taken" in words(author.press(form, "See the plan", **answers, name="job"))


def test_a_ready_job_says_what_it_needs_first(site):
    owner = Visitor(site, "owner")
    assert "perdure config set GITHUB_TOKEN" in words(owner.get("/new-job/from/issue-triage"))
    mail = owner.get("/new-job/from/mail-digest")
    assert "It needs a mail account first." in words(mail)
    assert "Go to Connections" in words(mail)
    assert owner.get("/new-job/from/nothing").status_code == 404


def test_an_edit_shows_its_errors_and_then_its_changes(user, author, file):
    file.chmod(0o664)
    broken = "\n" + CONTRACT.replace("24h", "</textarea>\u202e")
    page = edit(author, broken)
    assert "Line 4: " in words(page)
    assert typed_in(page) == broken
    for text, said in [
        ("", "The file is empty."),
        ("- a", "not a mapping"),
        ("a: [", "1 problem to correct"),
        (f"name: other\n{CONTRACT}", "Line 1: This job is named job"),
        ("#" * 60_001, "may have 60,000 characters"),
    ]:
        page = edit(author, text, page)
        assert said in words(page)
        assert typed_in(page) == text

    plan = edit(author, CONTRACT.replace("24h", "12h"), page)
    assert "New: Every 12h" in words(plan)
    assert "No longer: Every 1d" in words(plan)
    assert b"24h" in file.read_bytes()
    author.press(plan, "Apply")
    assert file.read_bytes() == CONTRACT.replace("24h", "12h").replace("\n", "\r\n").encode()
    assert file.stat().st_mode & 0o777 == 0o664
    assert applied(user)["trigger"]["every"] == "12h"


def test_a_change_on_disk_is_not_overwritten_unseen(user, author, file):
    plan = edit(author, mine := CONTRACT.replace("24h", "12h"))
    file.write_text(theirs := f"{CONTRACT}# Theirs.\n")

    refused = author.press(plan, "Apply")
    assert "has changed on disk" in words(refused)
    assert "-# Theirs." in words(refused)
    assert typed_in(refused) == mine
    assert "has changed on disk" in words(edit(author, mine, refused))
    assert file.read_text() == theirs

    [seen] = html.fromstring(refused.text).xpath("//input[@name='overwrite']/@value")
    author.press(author.press(refused, CHECK, text=mine, overwrite=seen), "Apply")
    assert file.read_text() == mine


def test_an_edit_outlives_the_removal_of_its_file(author, file):
    page = author.get("/jobs/job/edit")
    file.unlink()
    page = edit(author, mine := f"{CONTRACT}# Mine.\n", page)
    assert "It is gone." in words(page)
    author.press(edit(author, typed_in(page), page), "Apply")
    assert file.read_text() == mine


def test_only_the_plan_that_was_shown_is_applied(user, author, file):
    (script := user.work / "read.sh").write_text("echo one")
    text, before = f"{CONTRACT}sources: {{command: sh read.sh}}\n", applied(user)["version"]
    for change in (lambda: script.write_text("echo two"), lambda: edit(author, f"{text}# More.")):
        plan = edit(author, text)
        assert ": sh read.sh" in words(plan)
        change()
        for button in ("Schedule it untried", "Run it once"):
            assert "The plan has changed" in words(author.press(plan, button))
    assert (applied(user)["version"], user.runs()) == (before, [])


def test_a_failed_apply_leaves_the_job_and_its_file(user, author, file, monkeypatch):
    plan = edit(author, CONTRACT.replace("24h", "12h"))
    data, version, write_now = file.read_bytes(), applied(user)["version"], Store.write_now

    def lose_the_commit(store, change, *args, **options):
        def failing(db):
            result = change(db, *args, **options)
            if file.read_bytes() != data:
                raise contract_file.PerdureError("The disk is full.")
            return result

        return write_now(store, failing)

    monkeypatch.setattr(Store, "write_now", lose_the_commit)
    page = author.press(plan, "Apply")
    assert "The disk is full." in words(page)
    assert "Apply" in buttons(page)
    assert (file.read_bytes(), applied(user)["version"]) == (data, version)


def test_checking_a_draft_runs_nothing_and_quotes_no_other_file(user, author, file):
    ran, private = user.work / "ran", user.work / "private.yaml"
    private.write_text("not-for-the-page: 1")
    (user.work / "tool.py").write_text(
        f"import perdure\nopen({json.dumps(str(ran))}, 'w').close()\n"
        "@perdure.tool\ndef hello() -> str:\n    'Greets.'\n    return 'Hello.'\n"
    )
    command = "inputs: {a: {default: b c}}\nsources: {command: 'touch ran {input.a}'}"
    assert ": touch ran 'b c'" in words(edit(author, CONTRACT + command))
    judged = CONTRACT.replace("{report: {matches: .}}", "{judge: Is it good}")
    for provider in ("scripted", "Scripted"):
        page = edit(author, f"{judged}model: {provider}/{private}")
        assert "must load these" in words(page)
        assert "not-for-the-page" not in page.text
    assert "Line 9: " in words(edit(author, f"{CONTRACT}budge: 1\npython: tool.py"))
    page = edit(author, f"{CONTRACT}python: tool.py")
    assert not ran.exists()

    plan = author.press(page, "Load them and see the plan")
    assert "Runs the Python file tool.py" in words(plan)
    assert ran.exists()


@pytest.mark.parametrize(
    ("old", "text", "new"),
    [
        (b"a\r\nb\nc\r\nd", "a\nb\nx\nd", b"a\r\nb\nx\r\nd"),
        (b"a\nb\r\nc\n", "x\na\nb\n", b"x\na\nb\r\n"),
        (b"a\rb\r", "a\nx\n", b"a\rx\r"),
        (b"\xef\xbb\xbfa\r\n", "é\n", b"\xef\xbb\xbf\xc3\xa9\r\n"),
        ("\ufeffa\r\n".encode("utf-16-le"), "b\n", "\ufeffb\r\n".encode("utf-16-le")),
    ],
)
def test_a_file_keeps_its_encoding_and_line_ends(old, text, new):
    assert contract_file.edited(old, text) == new


@pytest.fixture
def blank(site):
    """The owner, and the editor of a new draft."""
    owner = Visitor(site, "owner")
    return owner, owner.press(owner.get("/new-job/blank"), "Continue", name="job")


def test_a_draft_that_was_changed_elsewhere_is_not_replaced_unseen(blank):
    owner, page = blank
    edit(owner, f"{CONTRACT}# One.\n", page)
    refused = edit(owner, mine := f"{CONTRACT}# Two.\n", page)
    assert (refused.status_code, typed_in(refused)) == (409, mine)
    assert "-# One." in words(refused)
    assert "# One." in typed_in(owner.get("/jobs/job/edit"))
    edit(owner, mine, refused)
    assert typed_in(owner.get("/jobs/job/edit")) == mine


def test_an_edit_outlives_the_discarding_of_its_draft(blank):
    owner, page = blank
    owner.press(page, "Discard this draft")
    assert typed_in(edit(owner, CONTRACT, page)) == CONTRACT


def test_the_longest_contract_can_be_sent_in_any_script(blank):
    owner, page = blank
    edit(owner, text := "#" + "𠀀" * 59_999, page)
    assert typed_in(owner.get("/jobs/job/edit")) == text


def test_a_new_job_is_read_by_its_author(blank):
    owner, page = blank
    owner.press(owner.get("/new-job/from/disk-check"), "See the plan", name="disk")
    for each in (page, owner.get("/jobs/disk/edit")):
        assert "  name: owner\n" in typed_in(each)


def test_the_plan_names_who_reads_and_who_approves(author, file):
    text = CONTRACT.replace("name: me", "name: sam") + "authority: {approver: kim}"
    plan = words(edit(author, text))
    assert "New: sam, who sees its evidence" in plan
    assert "New: kim" in plan
