"""The doctor's checks of this machine, the home's files, the model and the plugins."""

import asyncio
import os
import platform
import shlex
import shutil
import stat
import sys
from importlib.metadata import version
from pathlib import Path

from perdure import plugins
from perdure.client import Client
from perdure.client.home import readiness
from perdure.client.home.check_outcome import CheckOutcome, CheckStatus, first_few
from perdure.client.models import catalog, deprecations
from perdure.config.schema import Config
from perdure.core.document import parse_document
from perdure.core.errors import PerdureError
from perdure.store import migrations
from perdure.tools.base import ToolEnvironment
from perdure.tools.sandbox import bubblewrap, supervision

_GIGABYTE = 10**9
_LEAST_FREE_BYTES = _GIGABYTE // 10


async def check_python(_: Client) -> CheckOutcome:
    running = f"{platform.python_version()} at {sys.executable}"
    return CheckOutcome(CheckStatus.OK, f"{running}, with Perdure {version('perdure')}")


async def check_home(client: Client) -> CheckOutcome:
    settings, home = client.settings, client.settings.home
    nearest = _nearest(home)
    if not (nearest.is_dir() and os.access(nearest, os.X_OK)):
        settings.dotenv()  # Raises the same error as later checks would, so it counts once.
    if not os.access(nearest, os.W_OK):
        cause = f"{nearest} is not a folder that you can write to."
        raise PerdureError(cause, "Fix its permissions, or set PERDURE_HOME to another folder.")
    if nearest != home:
        return CheckOutcome(CheckStatus.OK, f"{home}, which is made when it is first needed")
    return _open_to_others(home, "700") or CheckOutcome(CheckStatus.OK, f"{home}, private to you")


async def check_config(client: Client) -> CheckOutcome:
    # Not `settings.config()`, in which a broken `.env` would hide this file's mistakes.
    file = client.settings.config_file
    text = client.settings.text_of(file)
    parse_document(text, file).validate(Config)
    return CheckOutcome(CheckStatus.OK, "valid" if text else "nothing is set")


async def check_env(client: Client) -> CheckOutcome:
    if not (names := client.settings.dotenv()):
        return CheckOutcome(CheckStatus.OK, "nothing is set")
    exposed = _open_to_others(client.settings.env_file, "600")
    return exposed or CheckOutcome(CheckStatus.OK, f"sets {first_few(names)}")


async def check_store(client: Client) -> CheckOutcome:
    if not readiness.has_store(client.settings):
        return CheckOutcome(CheckStatus.OK, "none yet: the first run makes it")
    kind = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}[client.store.engine.dialect.name]
    return CheckOutcome(CheckStatus.OK, f"{kind}, schema {migrations.revisions()[-1]}")


async def check_model(client: Client) -> CheckOutcome:
    model = readiness.default_model(client.settings)
    if model is None:
        advice = readiness.how_to_set_a_model(client.settings)
        return CheckOutcome(CheckStatus.ADVICE, advice.why, "\n".join(advice.commands))
    if model.scripted:
        fix = "For real work, choose one with `perdure config set model PROVIDER/MODEL`."
        return CheckOutcome(
            CheckStatus.ADVICE, f"{model.name} is scripted: no model is called.", fix
        )
    if missing := model.missing_credentials(client.settings):
        raise PerdureError(f"{model.name} cannot be called.", missing)
    if not model.priced:
        detail = f"The price of {model.name} is not known, so a `usd` budget is refused."
        return CheckOutcome(CheckStatus.ADVICE, detail, model.price_fix)
    return CheckOutcome(CheckStatus.OK, f"{model.name}, set up and priced (no call was made)")


async def check_shutdowns(client: Client) -> CheckOutcome:
    notices = await deprecations.notices(catalog.in_use(client.settings), client.settings)
    if not notices:
        return CheckOutcome(CheckStatus.OK, "none is known for the models in use")
    health = (
        CheckStatus.PROBLEM if any(each.is_shut_down for each in notices) else CheckStatus.ADVICE
    )
    fixes = dict.fromkeys(each.fix for each in notices)
    return CheckOutcome(health, "\n".join(each.text for each in notices), "\n".join(fixes))


async def check_sandbox(client: Client) -> CheckOutcome:
    if why := bubblewrap.why_unavailable(client.settings):
        return CheckOutcome(
            CheckStatus.ADVICE,
            "There is none, so a model's commands need approval, and cannot be undone.",
            why,
        )
    tool_env = ToolEnvironment(client.settings, client.settings.home)
    if no_undo := await asyncio.to_thread(supervision.why_no_undo, tool_env):
        cause, fix = no_undo
        return CheckOutcome(
            CheckStatus.ADVICE, f"bubblewrap works, but commands cannot be undone: {cause}.", fix
        )
    return CheckOutcome(CheckStatus.OK, "bubblewrap works")


async def check_plugins(client: Client) -> CheckOutcome:
    settings, here = client.settings, Path.cwd()
    entries = await asyncio.to_thread(plugins.find_plugins, settings, here)
    if errors := [entry.load_error for entry in entries if entry.load_error]:
        raise PerdureError("\n".join(errors))
    if (memory := settings.config().memory.provider) and ":" not in memory:
        await asyncio.to_thread(plugins.require, settings, "memory provider", memory, here)
    working = [entry.name for entry in entries if entry.state is plugins.PluginState.ENABLED]
    return CheckOutcome(
        CheckStatus.OK, f"loaded {first_few(working)}" if working else "none is enabled"
    )


async def check_disk(client: Client) -> CheckOutcome:
    folder = _nearest(client.settings.home)
    free = shutil.disk_usage(folder).free
    detail = f"{free / _GIGABYTE:,.1f} GB free in {folder}"
    if free >= _GIGABYTE:
        return CheckOutcome(CheckStatus.OK, detail)
    health = CheckStatus.PROBLEM if free < _LEAST_FREE_BYTES else CheckStatus.ADVICE
    return CheckOutcome(health, f"Only {detail}.", "Make room: runs stop when the disk is full.")


def _nearest(path: Path) -> Path:
    """The path, or else the closest folder above it that can be seen."""
    return next(each for each in (path, *path.parents) if os.access(each, os.F_OK))


def _open_to_others(path: Path, private_mode: str) -> CheckOutcome | None:
    if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
        fix = f"chmod {private_mode} {shlex.quote(str(path))}"
        return CheckOutcome(
            CheckStatus.ADVICE, f"{path} is open to other users (mode {mode:o}).", fix
        )
    return None
