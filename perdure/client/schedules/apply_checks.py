"""What `apply` asks of contracts beyond being valid: that they can run with nobody there."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from sqlmodel import Session

from perdure.client.schedules.proofs import through_links
from perdure.client.validation import preflight
from perdure.client.validation.preflight import CheckedContract
from perdure.client.validation.validate import contracts_in
from perdure.config.settings import Settings
from perdure.contracts.loader import InvalidContract
from perdure.contracts.model import ContractSource, FileSource
from perdure.contracts.templates import references
from perdure.core.document import YamlDocument
from perdure.core.errors import UsageError, did_you_mean
from perdure.core.ids import PrincipalId, ProfileId
from perdure.core.problems import Location, Problem
from perdure.store import schedules
from perdure.store.tables import ContractVersionRow, ScheduleRow
from perdure.tools.workspace import globs

_NOTHING_CHANGED = "Nothing was changed."


class NotApplicable(UsageError):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)), _NOTHING_CHANGED)
        self.problems = problems


def load_all(
    paths: Sequence[Path], settings: Settings, principal: str, *, may_be_empty: bool, strict: bool
) -> list[CheckedContract]:
    """Raises UsageError with the problems of every file."""
    files = {
        file.absolute(): file
        for path in paths
        for file in (contracts_in(path) if path.is_dir() else [path])
    }
    if not files and not may_be_empty:
        raise UsageError("There is no contract there.", "`perdure init` writes one.")
    return check_each(files.values(), settings, principal, strict=strict)


def check_each(
    files: Iterable[Path | YamlDocument], settings: Settings, principal: str, *, strict: bool
) -> list[CheckedContract]:
    """Raises NotApplicable."""
    loaded: list[CheckedContract] = []
    problems: list[Problem] = []
    for file in files:
        try:
            loaded.append(
                checked := preflight.check(file, settings, principal=principal, to_run=True)
            )
        except InvalidContract as error:
            problems += error.problems
        else:
            problems += (*_inputs(checked), *_webhook_secret(checked))
            (problems if strict else checked.file.warnings).extend(_missing_files(checked))
    _refuse(problems)
    return loaded


def check_together(
    db: Session,
    principal: PrincipalId,
    profile: ProfileId,
    files: list[CheckedContract],
    pruned: list[Path],
) -> list[ScheduleRow]:
    """Checks the files against each other and what is applied. Returns those to be pruned."""
    names = {checked.contract.name for checked in files}
    applied = {
        schedule.contract: (
            schedule,
            Path(db.get_one(ContractVersionRow, schedule.version_id).path),
        )
        for schedule in schedules.applied(db, principal)
    }
    gone = [
        schedule
        for name, (schedule, path) in applied.items()
        if name not in names
        and schedule.profile == profile
        and any(map(path.is_relative_to, pruned))
    ]
    leaders = {name: known.after for name, (known, _) in applied.items() if known not in gone}
    leaders |= {checked.contract.name: checked.contract.trigger.after for checked in files}
    here = {checked.file.path for checked in files}
    # A file that is gone, or that now has another name in it, has given its name up.
    owners = {
        n: path
        for n, (_, path) in applied.items()
        if path.exists() and through_links(path) not in here
    }
    problems: list[Problem] = []
    for checked in files:
        name, file = checked.contract.name, checked.file
        if (owner := owners.setdefault(name, file.path)) != file.path:
            fix = f"Give one another `name`, or first run `perdure schedules delete {name}`."
            problems.append(file.problem(("name",), f"{owner} is named `{name}` too.", fix))
        for location, other in _named_contracts(checked):
            if other not in leaders and not schedules.latest(
                db, schedules.real_runs(principal, other)
            ):
                fix = did_you_mean(other, leaders) or "Apply the two together."
                problems.append(file.problem(location, f"There is no contract `{other}`.", fix))
        if _follows_itself(name, leaders):
            cause = "These contracts start each other in a circle, and would never stop."
            problems.append(file.problem(("trigger", "after"), cause))
    _refuse(problems)
    return gone


def require_proofs(needed: Mapping[str, int]) -> None:
    lines = [
        f"  perdure run {shlex.quote(file)}" + (f"    ({count} times)" if count > 1 else "")
        for file, count in needed.items()
        if count
    ]
    if lines:
        raise UsageError(
            "A job earns its schedule by a successful run of the contract as it now stands, on "
            f"the same model. {_NOTHING_CHANGED} For its proof:\n" + "\n".join(lines),
            "A run that is skipped does not count. For `at`, `after` and `webhook`, a --dry-run "
            "does. To go without, add --unproven.",
        )


def _refuse(problems: list[Problem]) -> None:
    if problems:
        raise NotApplicable(problems)


def _inputs(checked: CheckedContract) -> Iterator[Problem]:
    for name, param in checked.contract.inputs.items():
        if param.required:
            cause = f"Nobody gives `{name}` a value when an applied contract starts."
            yield checked.file.problem(("inputs", name), cause, "Give it a `default`.")


def _webhook_secret(checked: CheckedContract) -> Iterator[Problem]:
    """Checks that the secret is in `.env`, since the gateway cannot see an exported one."""
    hook = checked.contract.trigger.webhook
    if hook and hook.secret and not checked.settings.dotenv().get(hook.secret):
        cause, fix = f"{hook.secret} is not stored.", f"Run `perdure config set {hook.secret}`."
        yield checked.file.problem(("trigger", "webhook", "secret"), cause, fix)


def _missing_files(checked: CheckedContract) -> Iterator[Problem]:
    workspace = checked.file.workspace
    for index, source in enumerate(checked.contract.sources):
        if isinstance(source, FileSource) and source.required and not references(source.file):
            path = Path(source.file).expanduser()
            matches = globs.expand(workspace, path)
            if not ((workspace / path).exists() or any(matches)):
                cause = f"Nothing in {workspace} matches `{source.file}`, so a run would fail."
                fix = "Fix the path, or add `required: false`."
                yield checked.file.problem(("sources", index, "file"), cause, fix)


def _named_contracts(checked: CheckedContract) -> Iterator[tuple[Location, str]]:
    if after := checked.contract.trigger.after:
        yield ("trigger", "after"), after
    for index, source in enumerate(checked.contract.sources):
        if isinstance(source, ContractSource):
            yield ("sources", index, "contract"), source.contract


def _follows_itself(name: str, leaders: Mapping[str, str | None]) -> bool:
    leader = leaders[name]
    for _ in leaders:
        if leader is None or leader == name:
            break
        leader = leaders.get(leader)
    return leader == name
