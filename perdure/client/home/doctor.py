"""Looks a home over. It starts nothing, installs nothing and calls no model.

A check is a function in `CHECKS`. It returns what it found, or raises PerdureError.
"""

import asyncio
import os
import platform
import shlex
import shutil
import stat
import sys
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from importlib.metadata import version
from pathlib import Path

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.service import RPCError

from perdure import plugins, service
from perdure.client import Client
from perdure.client.home import attention, integration_checks, readiness
from perdure.client.home.unattended import of_applied
from perdure.client.models import catalog, deprecations
from perdure.client.schedules import job_files
from perdure.config import host_name
from perdure.config.schema import Config
from perdure.config.settings import Settings
from perdure.core.document import parse_document
from perdure.core.errors import PerdureError
from perdure.core.ids import short
from perdure.core.states import EffectState, RunStatus
from perdure.service import conda
from perdure.service.supervisor import fingerprints
from perdure.service.supervisor.state import ServiceFolder
from perdure.service.temporal import cluster, server
from perdure.store import migrations
from perdure.tools.base import ToolEnvironment
from perdure.tools.sandbox import bubblewrap, supervision

_GIGABYTE = 10**9
_TOO_LITTLE_ROOM = _GIGABYTE // 10
_PATIENCE = 30
_MOST_NAMED = 5


class CheckStatus(StrEnum):
    OK = "ok"
    ADVICE = "advice"
    PROBLEM = "problem"
    SKIPPED = "skipped"
    """It ran into a problem that an earlier check has reported."""


@dataclass(frozen=True)
class CheckOutcome:
    status: CheckStatus
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    check: str
    status: CheckStatus
    detail: str
    fix: str | None


Check = Callable[[Client], Awaitable[CheckOutcome]]


async def examine(client: Client) -> list[Diagnosis]:
    diagnoses: list[Diagnosis] = []
    in_use = await asyncio.to_thread(integration_checks.in_use, client.settings)
    checks = CHECKS | {name: partial(_integration, check) for name, check in in_use.items()}
    for name, check in checks.items():
        try:
            found = await check(client)
        except PerdureError as error:
            found = CheckOutcome(CheckStatus.PROBLEM, error.cause, error.fix)
        except Exception as error:  # One broken check must not hide the others.
            fix = "Mend what it names. If that is not possible, report this as a bug."
            found = CheckOutcome(CheckStatus.PROBLEM, f"{type(error).__name__}: {error}", fix)
        detail = found.detail
        with suppress(PerdureError):  # `.env` is unreadable, which its own check says.
            detail = client.settings.masker().text(detail)
        same = (
            d.check for d in diagnoses if d.status is CheckStatus.PROBLEM and d.detail == detail
        )
        if first := next(same, None):
            diagnoses.append(
                Diagnosis(name, CheckStatus.SKIPPED, f"Not checked: see {first}.", None)
            )
        else:
            diagnoses.append(Diagnosis(name, found.status, detail, found.fix))
    return diagnoses


async def _integration(check: Callable[[], object], _: Client) -> CheckOutcome:
    await asyncio.to_thread(check)
    return CheckOutcome(CheckStatus.OK, "set up (nothing was sent)")


async def _python(_: Client) -> CheckOutcome:
    running = f"{platform.python_version()} at {sys.executable}"
    return CheckOutcome(CheckStatus.OK, f"{running}, with Perdure {version('perdure')}")


async def _home(client: Client) -> CheckOutcome:
    settings, home = client.settings, client.settings.home
    nearest = _nearest(home)
    if not (nearest.is_dir() and os.access(nearest, os.X_OK)):
        settings.dotenv()  # Raises in the words that later checks meet, so that it counts once.
    if not os.access(nearest, os.W_OK):
        cause = f"{nearest} is not a folder that you can write to."
        raise PerdureError(cause, "Mend its permissions, or set PERDURE_HOME to another folder.")
    if nearest != home:
        return CheckOutcome(CheckStatus.OK, f"{home}, which is made when it is first needed")
    return _open_to_others(home, "700") or CheckOutcome(CheckStatus.OK, f"{home}, private to you")


async def _config(client: Client) -> CheckOutcome:
    # Not `settings.config()`, in which a broken `.env` would hide this file's mistakes.
    file = client.settings.config_file
    text = client.settings.text_of(file)
    parse_document(text, file).validate(Config)
    return CheckOutcome(CheckStatus.OK, "valid" if text else "nothing is set")


async def _env(client: Client) -> CheckOutcome:
    if not (names := client.settings.dotenv()):
        return CheckOutcome(CheckStatus.OK, "nothing is set")
    exposed = _open_to_others(client.settings.env_file, "600")
    return exposed or CheckOutcome(CheckStatus.OK, f"sets {_some(names)}")


async def _store(client: Client) -> CheckOutcome:
    if not readiness.has_store(client.settings):
        return CheckOutcome(CheckStatus.OK, "none yet: the first run makes it")
    kind = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}[client.store.engine.dialect.name]
    return CheckOutcome(CheckStatus.OK, f"{kind}, schema {migrations.revisions()[-1]}")


async def _temporal(client: Client) -> CheckOutcome:
    settings = client.settings
    if service.is_external(settings):
        return CheckOutcome(
            CheckStatus.OK, await _ask_temporal(settings, "Check the TEMPORAL_* variables.")
        )
    if settings.get("PERDURE_TEMPORAL_BIN"):
        return CheckOutcome(
            CheckStatus.OK, f"{await server.program(settings)}, from PERDURE_TEMPORAL_BIN"
        )
    program = conda.prefix_of(server.PACKAGE, conda.cache_folder(settings)) / "bin" / "temporal"
    if os.access(program, os.X_OK):
        return CheckOutcome(CheckStatus.OK, str(program))
    fix = "`perdure up` fetches it from conda-forge, as does the first run."
    return CheckOutcome(CheckStatus.ADVICE, "The Temporal program has not been fetched yet.", fix)


async def _temporal_access(client: Client) -> CheckOutcome:
    settings, folder = client.settings, ServiceFolder(client.settings.home)
    ignored = "A schedule is not triggered or resumed from there, and a cancel undoes nothing."
    trust = f"`perdure config set {cluster.TRUST_VARIABLE} true`"
    if service.is_external(settings):
        if cluster.is_trusted(settings):
            return CheckOutcome(
                CheckStatus.OK, "the cluster's users may trigger, resume and cancel"
            )
        return CheckOutcome(
            CheckStatus.OK, f"{ignored} If only operators can use the namespace, run {trust}"
        )
    if not folder.read_state().server.live():
        return CheckOutcome(CheckStatus.OK, "not known until the server runs")
    if not (why := folder.why_server_is_exposed()):
        return CheckOutcome(CheckStatus.OK, "only your own programs can reach the server")
    detail = f"Other users of this machine can read and stop workflows, because {why}."
    fix = "On Linux, allow user namespaces and restart the service. Or use a cluster."
    if not cluster.is_trusted(settings):
        detail, fix = f"{detail} {ignored}", f"{fix} If the machine is yours alone, run {trust}."
    return CheckOutcome(CheckStatus.ADVICE, detail, fix)


async def _service(client: Client) -> CheckOutcome:
    settings, restart = client.settings, "Run `perdure down`, then `perdure up`."
    status, state = service.status(settings), ServiceFolder(settings.home).read_state()
    if not (state.anything_alive() or status.workers):
        return await _stopped_service(client)
    if not status.running or (state.anything_alive() and not state.supervised()):
        fix = "`perdure up` mends it, or says why not. See also `perdure logs`."
        raise PerdureError("Only part of the service is running.", fix)
    if state.supervised() and state.backends != fingerprints.backends(settings):
        raise PerdureError("It was started with another cluster or database.", restart)
    if not status.temporal.external:
        await _ask_temporal(settings, restart)
    if state.supervised() and state.code != fingerprints.code():
        fix = "`perdure up` replaces it, as does the next run."
        return CheckOutcome(CheckStatus.ADVICE, "The worker runs another version of Perdure.", fix)
    ui = f", Web UI {status.temporal.ui_url}" if status.temporal.ui_url else ""
    return CheckOutcome(CheckStatus.OK, f"running, worker pid {status.workers[0].pid}{ui}")


async def _stopped_service(client: Client) -> CheckOutcome:
    if stalled := await _run_ids(client, RunStatus.RUNNING):
        detail = f"It is not running, and these runs are open: {_some(stalled)}."
        return CheckOutcome(CheckStatus.ADVICE, detail, "`perdure up` resumes them.")
    return CheckOutcome(CheckStatus.OK, "not running: the first command that needs it starts it")


async def _model(client: Client) -> CheckOutcome:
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


async def _shutdowns(client: Client) -> CheckOutcome:
    notices = await deprecations.notices(catalog.in_use(client.settings), client.settings)
    if not notices:
        return CheckOutcome(CheckStatus.OK, "none is known for the models in use")
    health = (
        CheckStatus.PROBLEM if any(each.is_shut_down for each in notices) else CheckStatus.ADVICE
    )
    fixes = dict.fromkeys(each.fix for each in notices)
    return CheckOutcome(health, "\n".join(each.text for each in notices), "\n".join(fixes))


async def _sandbox(client: Client) -> CheckOutcome:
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


async def _plugins(client: Client) -> CheckOutcome:
    settings, here = client.settings, Path.cwd()
    entries = await asyncio.to_thread(plugins.find_plugins, settings, here)
    if troubles := [entry.trouble for entry in entries if entry.trouble]:
        raise PerdureError("\n".join(troubles))
    if (memory := settings.config().memory.provider) and ":" not in memory:
        await asyncio.to_thread(plugins.require, settings, "memory provider", memory, here)
    working = [entry.name for entry in entries if entry.state is plugins.PluginState.ENABLED]
    return CheckOutcome(
        CheckStatus.OK, f"loaded {_some(working)}" if working else "none is enabled"
    )


async def _disk(client: Client) -> CheckOutcome:
    folder = _nearest(client.settings.home)
    free = shutil.disk_usage(folder).free
    detail = f"{free / _GIGABYTE:,.1f} GB free in {folder}"
    if free >= _GIGABYTE:
        return CheckOutcome(CheckStatus.OK, detail)
    health = CheckStatus.PROBLEM if free < _TOO_LITTLE_ROOM else CheckStatus.ADVICE
    return CheckOutcome(health, f"Only {detail}.", "Make room: runs stop when the disk is full.")


async def _waiting(client: Client) -> CheckOutcome:
    if waiting := await _run_ids(client, RunStatus.WAITING):
        fix = f"See what is asked: perdure runs watch {waiting[0]}"
        return CheckOutcome(
            CheckStatus.ADVICE, f"These runs wait for a person: {_some(waiting)}.", fix
        )
    return CheckOutcome(CheckStatus.OK, "none waits for a person")


async def _schedules(client: Client) -> CheckOutcome:
    if overdue := attention.needed(client.settings, client.principal).overdue:
        raise PerdureError(
            f"These are overdue: {_some(late.contract for late in overdue)}.",
            "Run `perdure up`. If the service is up already, see `perdure schedules list`, and "
            "restart it with `perdure down`.",
        )
    return CheckOutcome(CheckStatus.OK, "none is overdue")


async def _job_files(client: Client) -> CheckOutcome:
    found = []
    if readiness.has_store(client.settings):
        host = host_name.own(client.settings)
        found = await client.store.read(job_files.displaced, client.principal, host)
    if not found:
        return CheckOutcome(CheckStatus.OK, "every applied contract's files are in place")
    return CheckOutcome(
        CheckStatus.PROBLEM if any(each.stops_runs for each in found) else CheckStatus.ADVICE,
        "\n".join(f"{each.contract}: {each.cause}." for each in found),
        "Run `perdure apply FOLDER` where the files are now. A move alone needs no new proof. "
        "To remove a job: perdure schedules delete NAME",
    )


async def _unattended(client: Client) -> CheckOutcome:
    has_store = readiness.has_store(client.settings)
    waits = (
        await client.store.read(of_applied, client.principal, client.settings) if has_store else []
    )
    if not waits:
        return CheckOutcome(
            CheckStatus.OK, "no applied contract needs another line to run unattended"
        )
    name, first = waits[0]
    others = {other for other, _ in waits} - {name}
    more = f" `perdure validate` has more to say of: {_some(sorted(others))}." if others else ""
    return CheckOutcome(CheckStatus.ADVICE, f"{name}: {first.cause}", f"{first.fix}{more}")


async def _hosts(client: Client) -> CheckOutcome:
    hosts = attention.needed(client.settings, client.principal).hosts
    if absences := [host.absence for host in hosts if host.absence]:
        raise PerdureError(" ".join(absences), "Its jobs wait for it. Start a worker there.")
    return CheckOutcome(
        CheckStatus.OK, f"workers on {_some(h.name for h in hosts)}" if hosts else "no other"
    )


async def _doubts(client: Client) -> CheckOutcome:
    if readiness.has_store(client.settings) and (
        doubts := await client.effects.newest(state=EffectState.IN_DOUBT, limit=_MOST_NAMED + 1)
    ):
        named = _some(f"{short(effect.id)} ({effect.tool})" for effect in doubts)
        raise PerdureError(
            f"Nobody knows whether these happened: {named}.",
            f"Find out, then: perdure effects resolve {short(doubts[0].id)} --happened"
            "  (or --did-not-happen)",
        )
    return CheckOutcome(CheckStatus.OK, "none is in doubt")


CHECKS: dict[str, Check] = {
    "python": _python,
    "home": _home,
    "config.yaml": _config,
    ".env": _env,
    "store": _store,
    "temporal": _temporal,
    "temporal access": _temporal_access,
    "service": _service,
    "hosts": _hosts,
    "model": _model,
    "shutdowns": _shutdowns,
    "sandbox": _sandbox,
    "plugins": _plugins,
    "disk": _disk,
    "schedules": _schedules,
    "job files": _job_files,
    "unattended": _unattended,
    "runs": _waiting,
    "effects": _doubts,
}


async def _ask_temporal(settings: Settings, fix: str) -> str:
    try:
        async with asyncio.timeout(_PATIENCE):
            temporal = await service.connect(settings)
            request = DescribeNamespaceRequest(namespace=temporal.namespace)
            await temporal.workflow_service.describe_namespace(request)
    except TimeoutError:
        raise PerdureError(f"Temporal did not answer within {_PATIENCE} s.", fix) from None
    except RPCError as error:
        raise PerdureError(f"Temporal answered: {error.message}", fix) from None
    return f"{temporal.service_client.config.target_host}, namespace {temporal.namespace}"


async def _run_ids(client: Client, status: RunStatus) -> list[str]:
    if not readiness.has_store(client.settings):
        return []
    return [short(run.id) for run in await client.runs.newest(status=status, limit=_MOST_NAMED + 1)]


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


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_MOST_NAMED]) + (" and more" if listed[_MOST_NAMED:] else "")
