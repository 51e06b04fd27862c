import json
import os

import pytest

from perdure.extras.hermes_import.journal import ImportJournal
from tests.extras.hermes_import.sample import Hermes, asks, new, says, snapshot, why

KEY = "sk-or-0123456789abcdef"


@pytest.fixture
def full(hermes):
    hermes.config(
        model={
            "default": "m-1.5",
            "provider": "custom",
            "base_url": "http://127.0.0.1:9/v1",
            "api_key": "${OPENAI_API_KEY}",
            "context_length": 64000,
        },
        fallback_providers=[
            {"provider": "openrouter", "model": "a/b"},
            {"provider": "openai-codex", "model": "c"},
        ],
        voice={"enabled": True},
    )
    hermes.write(".env", f"OPENAI_API_KEY={KEY}\nTERMINAL_ENV=docker\n")
    hermes.write("SOUL.md", "Be terse.")
    hermes.write("memories/MEMORY.md", "Bills go out in März.\n§\nUse docker.")
    hermes.write("memories/USER.md", "Likes tea.")
    hermes.write("scripts/a.sh", "echo a")
    hermes.write("platforms/pairing/telegram-approved.json", '{"77": {"user_name": "Ada"}}')
    hermes.skill("ops/disks")
    hermes.job("brief", skills=["disks"])
    hermes.session("one", asks("Hello."), says("Hi."))
    work = Hermes(hermes.folder / "profiles/My_Work")
    work.write("memories/USER.md", "Works late.")
    work.skill("bills")
    work.job("brief", skills=["bills"], model="claude-opus-4.6", provider="anthropic")
    return hermes


def notes(owner, *before):
    return sorted(note["text"] for note in owner.json(*before, "memory", "list"))


def test_a_home_comes_across_with_its_profiles(full, owner):
    said = owner.cli("import", "hermes", full.folder, "--to", "jobs").out

    config = owner.settings.config()
    assert (config.model, config.fallbacks) == ("custom/m-1.5", ("openrouter/a/b",))
    assert config.models["custom/m-1.5"].context_window == 64000
    assert (owner.home.path / "SOUL.md").read_text() == "Be terse."
    assert notes(owner) == ["Bills go out in März.", "Likes tea.", "Use docker."]
    assert notes(owner, "--profile", "my-work") == ["Works late."]
    assert [skill["name"] for skill in owner.json("skills", "list")] == ["disks"]
    theirs = owner.written("profiles/my-work/my-work-brief")
    assert (theirs["profile"], theirs["model"]) == ("my-work", "anthropic/claude-opus-4-6")
    assert len(owner.json("validate", "jobs")) == 2
    left, following = said.split("Not carried over")[1].split("Next:")
    assert all(word in left for word in ("subscription", "voice", "--secrets", "--pairings"))
    assert "perdure config set HERMES_CUSTOM_KEY" in following
    assert "perdure apply jobs" in following


@pytest.mark.parametrize("is_its_address", [True, False])
def test_openais_key_goes_only_where_hermes_had_its_address(hermes, owner, is_its_address):
    url = "http://127.0.0.1:9/v1"
    hermes.write(".env", f"OPENAI_API_KEY={KEY}\n" + f"OPENAI_BASE_URL={url}" * is_its_address)
    hermes.job("brief", model="m", base_url=url)

    report = owner.imports("--secrets")

    assert ("HERMES_CUSTOM_KEY" in owner.settings.dotenv()) is is_its_address
    assert any("is not sent" in gap["why"] for gap in report["gaps"]) is not is_its_address


def test_a_scripts_own_env_file_comes_only_with_the_secrets(hermes, owner):
    hermes.write("scripts/.env", "OTHER_TOKEN=unheard-of")

    assert any(gap["what"] == "script .env" for gap in owner.imports()["gaps"])
    assert not (owner.jobs / "scripts/.env").exists()
    owner.imports("--secrets")
    assert (owner.jobs / "scripts/.env").exists()


def test_no_job_can_write_among_the_scripts_that_its_workspace_holds(hermes, owner):
    hermes.write("scripts/a.sh", "echo a")
    hermes.write("profiles/work/scripts/b.sh", "echo b")
    hermes.job("inside")
    hermes.job("above", workdir=str(owner.jobs.parent))

    owner.imports()

    for name, start in (("inside", ""), ("above", f"{owner.jobs.name}/")):
        refused = {rule["when"]["path"] for rule in owner.written(name)["authority"]["refuse"]}
        assert refused == {f"{start}scripts/*", f"{start}profiles/*/scripts/*"}


def test_a_plan_writes_nothing_and_tells_what_the_import_then_does(full, owner, tmp_path):
    before = snapshot(tmp_path)

    plan = owner.imports("--plan", "--secrets", "--pairings")

    assert snapshot(tmp_path) == before
    done = owner.imports("--secrets", "--pairings")
    assert [plan[key] for key in ("jobs", "items", "gaps")] == [
        done[key] for key in ("jobs", "items", "gaps")
    ]


def test_importing_again_adds_nothing_and_keeps_the_owners_changes(full, owner):
    owner.imports("--secrets", "--pairings")
    edited = (owner.jobs / "brief.yaml").read_text().replace("name: brief", "name: mine")
    (owner.jobs / "brief.yaml").unlink()
    (owner.jobs / "mine.yaml").write_text(edited + "# Mine.\n")
    other = owner.jobs / "profiles/my-work/my-work-brief.yaml"
    other.write_text(other.read_text().partition("\n")[2])
    (owner.jobs / "scripts/a.sh").write_text("echo mine")
    (owner.home.path / "SOUL.md").write_text("Be kind.")
    owner.cli("config", "set", "model", "ollama/mine")
    owner.cli("memory", "delete", *(note["id"] for note in owner.json("memory", "list")))
    owner.cli("skills", "remove", "disks")
    owner.cli("pairing", "revoke", "telegram:77")
    before = snapshot(owner.jobs)

    report = owner.imports("--secrets", "--pairings")

    assert new(report) == []
    assert snapshot(owner.jobs) == before
    assert owner.settings.config().model == "ollama/mine"
    assert (owner.home.path / "SOUL.md").read_text() == "Be kind."
    assert notes(owner) == owner.json("skills", "list") == owner.json("pairing", "list") == []
    for what in ("job mine", "job my-work-brief", "a.sh", "SOUL.md", "setting model"):
        assert "kept" in why(report, what)


def test_an_import_that_dies_after_each_write_still_adds_everything_once(full, owner, monkeypatch):
    class Died(BaseException):
        pass

    add, deaths = ImportJournal.add, set()

    def die_once(journal, *key):
        if key[2] not in deaths:
            deaths.add(key[2])
            raise Died
        add(journal, *key)

    monkeypatch.setattr(ImportJournal, "add", die_once)
    while True:
        try:
            report = owner.imports("--secrets", "--pairings")
            break
        except Died:
            continue

    assert deaths >= {"setting", "secret", "note", "skill", "job", "session", "pairing", "profile"}
    assert len(notes(owner)) == 3
    assert [each["turns"] for each in owner.json("sessions", "list")] == [1]
    assert len(owner.json("pairing", "list")) == 1
    assert len(owner.json("validate", "jobs")) == 2
    assert [*owner.settings.config().providers] == ["custom"]
    assert "kept" not in why(report, "")


def test_secrets_are_masked_everywhere_and_come_only_when_asked_for(full, owner):
    full.write("SOUL.md", f"Use {KEY}.")
    full.write("memories/USER.md", f"Has {KEY}.")
    full.write("scripts/b.sh", f"echo {KEY}")
    full.skill("leaky", KEY)
    full.job(f"named {KEY}", prompt=f"Send {KEY}.")
    call = json.dumps([{"id": "a", "function": {"name": "t", "arguments": json.dumps({"k": KEY})}}])
    full.session("two", asks(KEY), says("", tool_calls=call), title=KEY)

    report = owner.imports()

    files = {**snapshot(owner.home.path), **snapshot(owner.jobs)}
    assert [path for path, (_, data) in files.items() if data and KEY.encode() in data] == []
    assert KEY not in json.dumps(report)
    assert "Has [secret:OPENAI_API_KEY]." in notes(owner)
    assert owner.json("pairing", "list") == []

    owner.imports("--secrets", "--pairings")

    assert owner.settings.dotenv() == {"OPENAI_API_KEY": KEY, "HERMES_CUSTOM_KEY": KEY}
    [paired] = owner.json("pairing", "list")
    assert paired["principal"] == "telegram:77"
    assert "terminal" not in paired["tools"]


def test_notes_that_do_not_fit_are_named_and_come_once_there_is_room(hermes, owner):
    hermes.write("memories/USER.md", "\n§\n".join(letter * 600 for letter in "abc"))

    advice = why(owner.imports(), "note in USER.md: ccc")

    assert len(notes(owner)) == 2
    owner.cli(*advice.split("`")[1].split()[1:])
    owner.imports()
    assert len(notes(owner)) == 3


def test_damaged_files_and_links_that_lead_out_stop_nothing_else(full, owner, tmp_path):
    (private := tmp_path / "private.txt").write_text("Not for the agent.")
    for name in ("SOUL.md", "scripts/link.sh", "skills/ops/disks/link.md"):
        (full.folder / name).unlink(missing_ok=True)
        (full.folder / name).symlink_to(private)
    os.mkfifo(full.folder / "scripts/pipe")
    full.write("state.db", b"not a database" * 100)
    full.write("config.yaml", f"model: [\n{KEY}: :")
    full.write(".env", "no equals here\n")
    full.write("skills/broken/SKILL.md", "No front matter.")

    report = owner.imports()

    for what in ("SOUL.md", "link.sh", "link.md"):
        assert "outside the Hermes home" in why(report, what)
    assert all(why(report, what) for what in ("pipe", "state.db", "config.yaml", ".env", "broken"))
    assert KEY not in json.dumps(report)
    assert {"brief", "disks", "Likes tea."} <= {*new(report)}
    files = {**snapshot(owner.home.path), **snapshot(owner.jobs)}
    assert not any(data and b"Not for the agent" in data for _, data in files.values())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_work_as_windows_saves_them(full, owner, encoding):
    plain = owner.imports("--plan", "--secrets")
    for name in ("config.yaml", ".env", "cron/jobs.json", "memories/MEMORY.md"):
        full.write(name, (full.folder / name).read_text().replace("\n", "\r\n").encode(encoding))

    assert owner.imports("--plan", "--secrets") == plain


def test_wrong_folders_are_refused_before_anything_is_written(hermes, owner, tmp_path):
    (tmp_path / "file").touch()
    before = snapshot(tmp_path)

    for home, to, told in (
        (tmp_path / "nothing", "jobs", "not a Hermes home"),
        (hermes.folder, hermes.folder / "jobs", "never changed"),
        (hermes.folder, tmp_path / "file/jobs", "not a folder"),
    ):
        assert told in owner.cli("import", "hermes", home, "--to", to, code=2).err

    assert snapshot(tmp_path) == before
