"""`up`, `down`, `logs` and `worker`."""

from enum import StrEnum
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.cli.render.output import JsonFlag, err, out, plain, print_json
from perdure.core.errors import PerdureError, UsageError

if TYPE_CHECKING:
    from rich.console import Console

    from perdure.config.settings import Settings
    from perdure.service import ServiceStatus


class LogSource(StrEnum):
    SUPERVISOR = "supervisor"
    SERVER = "server"
    WORKER = "worker"
    GATEWAY = "gateway"
    COMMANDS = "commands"


def up(
    at_login: Annotated[
        bool, typer.Option("--at-login", help="Also start it at each login, and keep it running.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Start the Temporal server, the background worker and, if one is set up, the gateway."""
    start(settings := _settings())
    if at_login:
        install_at_login(settings, err if as_json else out)
    _report(as_json)


def start(settings: "Settings") -> None:
    import asyncio

    from perdure.service.supervisor import gateway_settings

    _ensure(settings)
    asyncio.run(gateway_settings.wait_until_applied(settings))


def install_at_login(settings: "Settings", console: "Console") -> None:
    from perdure.service import login

    manager = login.manager_for(settings)
    login.install(settings, manager)
    console.print(
        plain(f"Installed {manager.file}, which starts the service at login."),
        plain(manager.advice),
        plain(f"At login it has none of this shell's keys. Keep them in {settings.env_file}."),
        sep="\n",
    )


def down(
    at_login: Annotated[
        bool, typer.Option("--at-login", help="Also stop starting it at login.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Stop the service. Open runs resume when it next starts."""
    import asyncio

    from perdure import service
    from perdure.service import login, watchdog
    from perdure.service.supervisor.state import ServiceFolder

    settings = _settings()
    watchdog.record_intended_stop(ServiceFolder(settings.home))
    asyncio.run(service.stop(settings))
    # Again, because stopping waits for a start that is under way, which has a new supervisor.
    watchdog.record_intended_stop(ServiceFolder(settings.home))
    manager, notes = login.manager_for(settings), err if as_json else out
    if at_login:
        removed = login.uninstall(manager)
        notes.print(plain(f"Removed {manager.file}." if removed else "It did not start at login."))
    elif manager.is_enabled():
        notes.print("It starts again at your next login. `perdure down --at-login` ends that.")
    _report(as_json)


def _report(as_json: bool) -> None:
    from perdure import service

    found = service.status(_settings())
    if as_json:
        print_json(found)
        return
    out.print(headline(found))
    show_processes(found)


def _is_stopped(found: "ServiceStatus") -> bool:
    return not (found.supervisor_pid or found.temporal.pid or found.workers)


def headline(found: "ServiceStatus") -> str:
    if _is_stopped(found):
        return "The service is stopped. `perdure up` starts it."
    if found.supervisor_frozen:
        return "The service's supervisor does not respond. `perdure up` replaces it."
    if found.running:
        return "The service is running."
    return "Only part of the service is running. `perdure up` fixes it, or says why not."


def show_processes(found: "ServiceStatus") -> None:
    if _is_stopped(found):
        return
    temporal = found.temporal
    rows = [("Home", found.home)]
    if temporal.address:
        whose = "external" if temporal.external else f"pid {temporal.pid}"
        rows.append(("Temporal", f"{temporal.address} ({whose})"))
    if temporal.ui_url:
        rows.append(("Web UI", temporal.ui_url))
    for each in found.workers:
        rows.append(("Worker", f"pid {each.pid}" + ("" if each.background else " (foreground)")))
    for gateway in found.gateways:
        whose = f"pid {gateway.pid}" + ("" if gateway.background else ", foreground")
        rows.append(("Gateway", f"{gateway.url or 'no HTTP'} ({whose})"))
    if found.supervisor_pid:
        rows.append(("Supervisor", f"pid {found.supervisor_pid}"))
    for label, value in rows:
        out.print(plain(f"{label:<12}", "dim") + plain(value))


def logs(
    part: Annotated[LogSource | None, typer.Argument(help="Show only this log.")] = None,
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="Lines of each log.")] = 40,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep showing new lines.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the logs of the service's processes."""
    from perdure.service.supervisor import logs as files
    from perdure.service.supervisor.state import ServiceFolder

    if follow and as_json:
        raise UsageError("--follow never ends, so it has no one JSON value.", "Leave out --json.")
    settings = _settings()
    mask = settings.masker().text
    paths = [ServiceFolder(settings.home).log(name) for name in ([part] if part else LogSource)]
    ends = {path: files.size(path) for path in paths}
    recent = [(path, line) for path in paths for line in files.tail(path, lines)]
    if as_json:
        print_json([{"log": path.stem, "line": mask(line)} for path, line in recent])
        return
    if not recent and not follow:
        out.print("Nothing has been logged.")
    for path, line in chain(recent, files.follow(ends) if follow else ()):
        out.print(plain(f"{path.stem:<10} | ", "dim") + plain(mask(line)))


def worker(
    drain: Annotated[
        int, typer.Option(min=0, max=86_400, help="Seconds that running calls get after SIGTERM.")
    ] = 10,
    slots: Annotated[
        int, typer.Option(min=1, max=10_000, help="Calls at once for jobs. Chat gets as many.")
    ] = 100,
    check: Annotated[
        bool, typer.Option("--check", help="Start nothing: exit with 0 if one is alive here.")
    ] = False,
) -> None:
    """Run a worker in the foreground, until Ctrl-C or SIGTERM."""
    import asyncio

    from perdure import service
    from perdure.service.supervisor.readiness import has_responsive_worker

    settings = _settings()
    if check:
        if not has_responsive_worker(settings):
            raise PerdureError("No worker is alive here.", "Start one with `perdure worker`.")
        return

    from perdure.worker import serve

    if not service.is_external(settings):
        _ensure(settings)
    asyncio.run(serve(settings, drain=drain, slots=slots))


def _settings() -> "Settings":
    from perdure.config.settings import Settings

    return Settings()


def _ensure(settings: "Settings") -> None:
    import asyncio

    from perdure import service
    from perdure.cli.render.progress import fetch_progress

    with fetch_progress() as on_progress:
        asyncio.run(service.ensure(settings, on_progress))
