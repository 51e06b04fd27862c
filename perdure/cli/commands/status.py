"""`status`: the service, each job, what waits for whom, and disk use, on one screen."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import typer
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from perdure.cli import local_time
from perdure.cli.commands import service as service_commands
from perdure.cli.render.output import (
    JsonFlag,
    out,
    plain,
    print_json,
    print_table_with_remarks,
    warn,
)
from perdure.core.errors import PerdureError
from perdure.core.money import adding_up

if TYPE_CHECKING:
    from perdure.client.home.attention import Attention
    from perdure.client.home.overview import DiskUse, JobStatus, Overview

_LABEL = 12
_MOST_PENDING = 10
_NOT_TIMED = {"after": "after a job", "webhook": "on a webhook", "manual": "by hand"}
_PARTS = {"temporal": "Temporal", "undo": "undo data"}


def status(context: typer.Context, as_json: JsonFlag = False) -> None:
    """Show the service, each job, what waits for whom, and disk use. Starts nothing.

    It reads only the store, and exits with 0 even if the service is down. Its disk figures leave
    out PostgreSQL, and count up to 20,000 files in each part of the home.
    """
    from perdure import service
    from perdure.client.home import attention, overview
    from perdure.config.settings import Settings

    settings, principal = Settings(), context.obj.principal
    local_time.use(settings)
    found, is_known = service.status(settings, ask_supervisor=True), True
    try:
        needs, seen = attention.needed(settings, principal), overview.of_home(settings, principal)
    except PerdureError as error:
        needs, seen = attention.Attention(), overview.Overview(disk=overview.disk_use(settings))
        is_known = False
        warn(error)
    if as_json:
        print_json(vars(found) | vars(needs) | vars(seen))
        return
    # Workers in other containers show only in the store.
    is_shown = found.is_running_or_supervised or not (
        needs.hosts and not service.starts_by_itself(settings)
    )
    if is_shown:
        out.print(service_commands.headline(found))
    _show_hosts_and_channels(needs)
    _show_outages(seen)
    # Conversations and runs by hand count as one more row.
    spent = [job.month_usd for job in seen.jobs]
    other = max(round(seen.month_usd - sum(spent), 6), 0)
    (*of_jobs, of_others), total = adding_up([*spent, other])
    if is_known:
        is_stopped = not (
            found.is_running_or_supervised or any(host.workers for host in needs.hosts)
        )
        _show_jobs(seen, needs, of_jobs, is_stopped=is_stopped)
    for index, each in enumerate(seen.pending[:_MOST_PENDING]):
        _row("" if index else "Waiting", f"{each.what} See `{each.command}`.", "yellow")
    if more := len(seen.pending[_MOST_PENDING:]):
        _row("", f"And {more:,} more. See `perdure runs list --status waiting`.")
    if seen.jobs or seen.month_usd:
        rest = f", of which {of_others} outside these jobs" if other and seen.jobs else ""
        _row("This month", f"{total} for all runs and conversations{rest}")
    if seen.disk:
        _row("Disk", _disk(seen.disk))
    if is_shown:
        service_commands.show_processes(found)


def _show_hosts_and_channels(needs: "Attention") -> None:
    for host in needs.hosts:
        if host.absence:
            _row("Offline", f"{host.absence} Its jobs wait.", "red")
        else:
            _row("Host", f"{host.name}, with workers {', '.join(host.workers)}")
    for channel in needs.channels:
        colour = {"connected": "dim", "connecting": "yellow"}.get(channel.state, "red")
        state = f"{channel.state} as {channel.bot}" if colour == "dim" else channel.state
        problem = f". {channel.problem}" if channel.problem else ""
        _row("Channel", f"{channel.name}: {state}{problem}", colour)
    for each in needs.connections:
        state, colour = ("needs a sign-in. ", "red") if each.problem else ("connected", "dim")
        _row("Account", f"{each.name}: {state}{each.advice}", colour)


def _show_outages(seen: "Overview") -> None:
    for outage in seen.outages:
        worst = sorted(outage.missed.items(), key=lambda each: -each[1])
        missed = ", ".join(f"{name} {count:,}" for name, count in worst[:3])
        more = f", and some of {len(worst[3:])} more jobs" if worst[3:] else ""
        where = f" on {outage.host}" if outage.host else ""
        when = f"{_length(outage.length)}{where}, until {_moment(outage.ended_at)}"
        _row("Outage", f"Down for {when}. Missed slots: {missed}{more}.", "yellow")


def _show_jobs(seen: "Overview", needs: "Attention", spent: list[str], *, is_stopped: bool) -> None:
    if not seen.jobs:
        out.print("\nNo job is applied. See `perdure apply`.\n")
        return
    failures = {each.contract: each.failures for each in needs.failing}
    overdue = {each.contract: each.slot for each in needs.overdue}
    rows = []
    for job, usd in zip(seen.jobs, spent, strict=True):
        start = _next_start(job, is_stopped=is_stopped, is_overdue=job.contract in overdue)
        cells = plain(job.contract, "bold"), _last_result(job), start, plain(usd)
        remarks = _remarks(job, failures.get(job.contract, 0), overdue.get(job.contract))
        rows.append((cells, [*remarks]))
    out.print()
    print_table_with_remarks(("JOB", "LAST RESULT", "NEXT", "THIS MONTH"), rows)
    if is_stopped:
        out.print(plain("No job starts while the service is stopped.", "red"))
    out.print()


def _last_result(job: "JobStatus") -> Text:
    from perdure.cli.render import run_log

    if result := job.last_result:
        return run_log.state(result.status) + Text(f" {_ago(result.at)}")
    return plain("none yet", "dim")


def _next_start(job: "JobStatus", *, is_stopped: bool, is_overdue: bool) -> Text:
    if job.status not in ("active", "manual"):
        return plain(job.status, "yellow" if job.status == "paused" else "dim")
    if job.reason:
        return plain("blocked", "yellow")
    if is_overdue:
        return plain("overdue", "red")
    if job.is_running and not is_stopped:
        return plain("running now")
    when = _moment(job.next) if job.next else _NOT_TIMED.get(job.trigger, "")
    return plain(when, "dim" if is_stopped else "")


def _remarks(job: "JobStatus", failures: int, overdue_since: datetime | None) -> Iterator[Text]:
    from perdure.core.states import RunStatus

    name, last, slot = f"{job.contract} ", job.last_result, job.unrun_slot
    is_plain = last and last.summary == f"{name}succeeded."
    if last and not (is_plain or last.status is RunStatus.NOTHING_TO_REPORT):
        streak = f" It has failed {failures:,} times in a row." if failures > 1 else ""
        colour = "red" if last.status.is_bad else "yellow"
        yield plain(f"It {last.summary.removeprefix(name)}{streak}", colour)
    if slot and job.found_no_news:
        yield plain(f"No news{' since' if last else ''}. Last checked {_ago(slot.at)}.", "dim")
    elif slot and not job.reason:
        yield plain(f"{_ago(slot.at).capitalize()} it {slot.summary.removeprefix(name)}", "yellow")
    if job.reason:
        yield plain(job.reason, "yellow")
    if overdue_since:
        yield plain(f"It was due {_ago(overdue_since)}.", "red")


def _disk(disk: "DiskUse") -> str:
    largest = sorted(disk.parts.items(), key=lambda each: -each[1])
    parts = [f"{_PARTS.get(name, name)} {decimal(size)}" for name, size in largest if size >= 10**6]
    total = f"{'' if disk.is_complete else 'Over '}{decimal(disk.bytes)}"
    return f"{total}, with {decimal(disk.free_bytes)} free" + f": {', '.join(parts)}" * bool(parts)


def _row(label: str, text: str, colour: str = "dim") -> None:
    grid = Table.grid()
    grid.add_column(width=_LABEL)
    grid.add_column(overflow="fold")
    grid.add_row(plain(label, colour), plain(text))
    out.print(grid, soft_wrap=False)


def _moment(moment: datetime) -> str:
    from perdure.core.clock import now

    local, today = local_time.local(moment), local_time.local(now()).date()
    days = (local.date() - today).days
    if abs(days) > 180:
        return f"{local:%Y-%m-%d}"
    day = {-1: "yesterday", 0: "today", 1: "tomorrow"}.get(days) or f"{local:%b} {local.day}"
    return f"{day} {local:%H:%M}"


def _ago(moment: datetime) -> str:
    from perdure.core.clock import now

    return f"{_length(now() - moment)} ago"


def _length(length: timedelta) -> str:
    seconds = max(0, int(length.total_seconds()))
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"
