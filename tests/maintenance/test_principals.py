import asyncio
from unittest.mock import patch
from zipfile import ZipFile

import pytest
from sqlmodel import SQLModel

from perdure import service
from perdure.agent.skills.library import private_folder
from perdure.maintenance import principal_data
from perdure.service.temporal import server
from tests.support.home import temporal_server
from tests.support.model_server import call

_TUNING = (
    *server._TUNING,
    # A workflow is deleted only after these, which otherwise come every 30 s.
    '--dynamic-config-value=history.transferProcessorUpdateAckInterval="0.2s"',
    '--dynamic-config-value=history.visibilityProcessorUpdateAckInterval="0.2s"',
)


@pytest.fixture
def prompt_home(make_home, tmp_path):
    with patch.object(server, "_TUNING", _TUNING), temporal_server(tmp_path / "t") as address:
        yield make_home(TEMPORAL_ADDRESS=address)


def test_every_table_says_whose_its_rows_are():
    for name, table in SQLModel.metadata.tables.items():
        if name in principal_data.SHARED_TABLES:
            assert "principal" not in table.c
        else:
            assert "principal" in str(principal_data.owned(table, "ann"))


def test_erasing_one_principal_leaves_the_rows_of_another(books, store):
    for who in ("ann", "bob"):
        books.admit(books.start(principal=who).intent(to=who))
    bobs = store.read_now(principal_data.count, "bob")
    store.write_now(principal_data.erase, "ann")

    assert store.read_now(principal_data.count, "ann") == {}
    assert store.read_now(principal_data.count, "bob") == bobs and bobs["effects"] == 1


def test_export_and_erase_reach_all_of_one_principal_and_nothing_of_another(prompt_home, owner_of):
    owner, home = owner_of(prompt_home), prompt_home.path
    for who, word in (("ann", "marzipan"), ("bob", "liquorice")):
        owner.model.script(f"I like {word}.")
        owner.cli("ask", f"Remember {word}.", name=who)
        owner.model.script(call("write_file", path=who, content=word))
        asks = {"tools": ["files"], "authority": {"ask": "write_file"}}
        file = owner.contract(who, outcome=f"Buy {word}.", trigger={"every": "1d"}, **asks)
        owner.cli("apply", file, "--unproven", name=who)
        owner.name = who
        owner.cli("schedules", "trigger", who)
        owner.runs("waiting", at_least=1)
        owner.cli("tokens", "create", word)
        (skills := private_folder(prompt_home.settings, who) / "skills").mkdir(parents=True)
        (skills / "note.md").write_text(word)
        (owner.work / "empty").mkdir(exist_ok=True)
        row = {"steps": [{"terminal": {"command": f"echo {word} > a"}}], "workspace": "empty"}
        (owner.work / f"{who}.txt").write_text("before")
        steps = [{"terminal": {"command": f"echo {word} > {who}.txt"}}] * 2
        undone = owner.run(name=f"{who}-undone", steps=steps, authority={"alone": "terminal"})
        owner.cli("compensate", undone["id"], "--yes")
        assert [*home.glob(f"trash/{undone['id']}/*/{who}.txt")]
        owner.cli("batch", owner.contract(f"{who}-row", authority={"alone": "terminal"}, **row))
    owner.name = "owner"
    bobs = owner.json("principals", "export", "bob", "bob.zip")

    assert "Only the owner" in owner.cli("principals", "erase", "ann", name="bob", code=2).err
    assert "--yes" in owner.cli("principals", "erase", "ann", code=2).err
    owner.cli("principals", "export", "ann", "ann.zip", name="ann")
    with ZipFile(owner.work / "ann.zip") as archive:
        exported = b"".join(map(archive.read, archive.namelist()))
    assert b"I like marzipan" in exported and b"liquorice" not in exported

    assert owner.json("principals", "erase", "ann", "--yes")["out_of_reach"]
    assert owner.json("principals", "erase", "ann", "--yes")["rows"] == {}
    assert owner.json("principals", "export", "bob", "again.zip") == bobs
    prompt_home.close()
    kept = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert not [*home.glob("trash/*/*/ann.txt")] and len([*home.glob("undo/records/*")]) == 2
    assert b"liquorice" in kept and b"marzipan" not in kept

    async def in_temporal():
        temporal = await service.connect(prompt_home.settings)
        found = [each.id async for each in temporal.list_workflows()]
        return found + [each.id async for each in await temporal.list_schedules()]

    left = asyncio.run(in_temporal())
    assert not any(name.startswith("ann") for name in left)
    assert any(name.startswith("bob/") for name in left)
    assert sum(name.startswith("batch/") for name in left) == 1
