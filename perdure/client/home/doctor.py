"""Checks a home for `perdure doctor`. It starts nothing, installs nothing and calls no model.

A check is a function in `CHECKS`. It returns what it found, or raises PerdureError.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from perdure.client import Client
from perdure.client.home import (
    integration_checks,
    job_checks,
    service_checks,
    setup_checks,
)
from perdure.client.home.check_outcome import CheckOutcome, CheckStatus
from perdure.core.errors import PerdureError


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
            fix = "Fix what it names. If that is not possible, report this as a bug."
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


CHECKS: dict[str, Check] = {
    "python": setup_checks.check_python,
    "home": setup_checks.check_home,
    "config.yaml": setup_checks.check_config,
    ".env": setup_checks.check_env,
    "store": setup_checks.check_store,
    "temporal": service_checks.check_temporal,
    "temporal access": service_checks.check_temporal_access,
    "service": service_checks.check_service,
    "hosts": service_checks.check_hosts,
    "model": setup_checks.check_model,
    "shutdowns": setup_checks.check_shutdowns,
    "sandbox": setup_checks.check_sandbox,
    "plugins": setup_checks.check_plugins,
    "disk": setup_checks.check_disk,
    "connections": job_checks.check_connections,
    "schedules": job_checks.check_schedules,
    "job files": job_checks.check_job_files,
    "unattended": job_checks.check_unattended,
    "runs": job_checks.check_waiting,
    "effects": job_checks.check_doubts,
}
