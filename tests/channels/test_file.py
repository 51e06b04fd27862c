import os

import pytest

from perdure.channels import Notification, NotificationKind, Undelivered, open_channel
from perdure.config.settings import Settings


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def send(work):
    async def send(path, text="Report", kind=NotificationKind.REPORT, **inputs):
        channel = open_channel(f"file:{path}", work, {"input": inputs, "run": "r1"}, Settings())
        return await channel.send(Notification("r1", "digest", "Subject", text, kind), "key")

    return send


async def test_sending_twice_leaves_one_file_in_new_folders(send, work):
    path = work / "out/Oslo/r1.md"
    for _ in range(2):
        assert await send("out/{input.city}/{run}.md", city="Oslo") == str(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "Report\n"


async def test_a_file_is_replaced_whole_and_keeps_its_mode(send, work):
    await send("a.md", "Old")
    (work / "a.md").chmod(0o640)
    with (work / "a.md").open() as reader:
        await send("a.md", "New")
        assert reader.read() == "Old\n"
    assert (work / "a.md").read_text() == "New\n"
    assert (work / "a.md").stat().st_mode & 0o777 == 0o640


async def test_the_author_may_name_a_place_outside(send, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for path in ("~/{run}.md", f"{tmp_path}/r1.md", "../r1.md"):
        assert await send(path) == str(tmp_path / "r1.md")


@pytest.mark.parametrize(
    "kind", [kind for kind in NotificationKind if kind is not NotificationKind.REPORT]
)
async def test_a_notice_goes_beside_the_report_whether_or_not_there_is_one(send, work, kind):
    assert await send("{run}.md", "Broke", kind) == str(work / f"r1.{kind}.md")
    await send("latest")
    assert await send("latest", "Broke", kind) == str(work / f"latest.{kind}")
    assert (work / "latest").read_text() == "Report\n"


@pytest.mark.parametrize(
    "path", ["door/a.md", "link.md", "out/{input.up}", "out/{input.empty}", "{input.no}", "pipe"]
)
async def test_a_path_that_leads_astray_is_undelivered_for_good(send, work, tmp_path, path):
    (work / "door").symlink_to(tmp_path)
    (work / "link.md").symlink_to(tmp_path / "a.md")
    os.mkfifo(work / "pipe")
    before = sorted(work.iterdir())
    with pytest.raises(Undelivered) as caught:
        await send(path, up="../a.md", empty="")
    assert not caught.value.passing
    assert (list(tmp_path.iterdir()), sorted(work.iterdir())) == ([work], before)


async def test_nothing_is_written_into_perdures_home(send):
    with pytest.raises(Undelivered, match="Perdure's own data"):
        await send(Settings().home / "config.yaml")
    assert list(Settings().home.iterdir()) == []


async def test_a_file_in_the_way_of_a_folder_is_a_clear_error(send):
    await send("out")
    with pytest.raises(Undelivered, match="cannot be written"):
        await send("out/a.md")


async def test_a_workspace_that_was_moved_is_not_made_again(send, work):
    work.rmdir()
    with pytest.raises(Undelivered, match="is gone"):
        await send("out/r.md", kind=NotificationKind.FAILED)
    assert not work.exists()
