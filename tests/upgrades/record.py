"""Records a format version: `python -m tests.upgrades.record N`."""

import asyncio
import base64
import json
import os
import re
import shutil
import socket
import sys
import tempfile
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from perdure import service
from perdure.core import machine
from perdure.maintenance.backup import is_copied
from tests.support.home import Home
from tests.support.model_server import ModelServer
from tests.support.telegram_server import TelegramServer
from tests.support.ticket_service import TicketService
from tests.support.user import User
from tests.upgrades import stored
from tests.upgrades.scenario import Scenario


def record(version):
    into = stored.Format(stored.FOLDER / str(version))
    if into.folder.exists():
        sys.exit(f"Format {version} is recorded, and must not change. Name the next one.")
    if not (bwrap := shutil.which("bwrap")):
        sys.exit(
            "Commands are recorded only in the sandbox. Install bubblewrap, or put it on PATH."
        )
    with (
        tempfile.TemporaryDirectory() as name,
        ModelServer() as model,
        TicketService() as tickets,
        TelegramServer() as telegram,
    ):
        root = Path(name).resolve()
        # A run stores its PATH, so the caller's own cannot be handed on.
        (root / "bin").mkdir()
        (root / "bin/bwrap").symlink_to(Path(bwrap).resolve())
        home = Home(root, PATH=f"{root}/bin:{os.defpath}")
        user = User(home, home.work, model)
        user.name = "owner"
        try:
            facts = Scenario(user, tickets, telegram).play()
            histories = asyncio.run(_histories(home))
            home.cli("down")
        except BaseException:
            print(home.logs(), file=sys.stderr)
            raise
        finally:
            home.close()
        scrub = _scrubber(root=root, model=model.url, tickets=tickets.url, telegram=telegram.url)
        for file in _files(home):
            into.keep(root, file, scrub)
        into.keep_statuses(root)
    _write(into.folder / "facts.json", {"recorded_at": datetime.now(UTC).isoformat(), **facts})
    for name, history in histories.items():
        _write(into.folder / "histories" / f"{name}.json", _scrubbed(history, scrub))


async def _histories(home):
    """One of each shape, open ones too."""
    temporal, shapes, counts = await service.connect(home.settings), {}, Counter()
    listed = [each async for each in temporal.list_workflows()]
    for each in sorted(listed, key=lambda each: each.start_time):
        history = await temporal.get_workflow_handle(each.id, run_id=each.run_id).fetch_history()
        steps = [e.activity_task_scheduled_event_attributes.activity_type for e in history.events]
        shape = each.workflow_type, each.status, *(step.name for step in steps if step.name)
        shapes.setdefault(shape, history)
    found = {}
    for (kind, status, *_), history in shapes.items():
        counts[name := f"{kind}-{status.name.lower()}"] += 1
        found[f"{name}-{counts[name]}"] = {"id": history.workflow_id, **history.to_json_dict()}
    return found


def _files(home):
    tops = [home.work, *(each for each in home.path.iterdir() if is_copied(each.name))]
    found = [each for top in tops for each in (top, *top.rglob("*")) if each.is_file()]
    passing = (".lock", ".db-journal")
    return [home.path / "store.db", *(each for each in found if each.suffix not in passing)]


def _scrubber(**addresses):
    """Takes this machine out of a text."""
    swaps = {str(value): stored.placeholder(name) for name, value in addresses.items()}
    swaps |= {socket.gethostname(): "recorder", machine.space(): "00000000"}

    def scrub(text):
        for real, neutral in swaps.items():
            text = re.sub(rf"(?<![\w+]){re.escape(real)}(?![\w+])", neutral, text)
        for path in (sys.prefix, Path.home(), Path.cwd(), tempfile.gettempdir()):
            assert f"{path}/" not in text, f"{path} would be recorded: {text}"
        return text

    return scrub


def _scrubbed(value, scrub):
    match value:
        case {"metadata": _, "data": str(data)}:
            text = scrub(base64.b64decode(data).decode())
            return value | {"data": base64.b64encode(text.encode()).decode()}
        case dict():
            return {k: _scrubbed(v, scrub) for k, v in value.items() if k != "stackTrace"}
        case list():
            return [_scrubbed(each, scrub) for each in value]
        case str():
            return scrub(value)
    return value


def _write(file, document):
    file.parent.mkdir(parents=True, exist_ok=True)
    lines = (
        f"{json.dumps(name)}: "
        + (
            "[\n" + ",\n".join(map(json.dumps, value)) + "\n]"
            if name == "events"
            else json.dumps(value)
        )
        for name, value in document.items()
    )
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(int(sys.argv[1]))
