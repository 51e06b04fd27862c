"""Turns a request for a batch into its rows and the template of its workspaces."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from perdure.client.batches import rows
from perdure.client.batches.rows import InputRecord
from perdure.client.runs import submission
from perdure.client.validation import preflight
from perdure.config.settings import Settings
from perdure.contracts.loader import InvalidContract
from perdure.contracts.params import check_values
from perdure.contracts.templates import as_text
from perdure.core.errors import UsageError
from perdure.core.ids import PrincipalId, derived_id, random_id
from perdure.core.messages import JsonObject
from perdure.core.problems import listed
from perdure.core.text import half_width, write_text
from perdure.store.tables.batches import BatchInputRow, BatchRow

MOST_RUNS = 1_000_000

_LARGEST_WORKSPACE = 50 * 2**20
_MOST_FILES = 5000
_NOT_COPIED = (".git", ".venv", "node_modules", "__pycache__")
_COLUMN = re.compile(r"\{(?:input\.)?(\w[\w -]*)\}")
_PROMPT_USD, _PROMPT_TOKENS = 0.25, 200_000


@dataclass(frozen=True)
class BatchLimits:
    """What a resume may change. None leaves it as it is."""

    concurrency: int | None = None
    usd: float | None = None
    tokens: int | None = None


@dataclass(frozen=True)
class BatchRequest:
    contract: Path | None = None
    rows: Path | None = None
    prompt: str | None = None
    models: Sequence[str] = ()
    repeat: int = 1
    dry_run: bool = False
    fresh: bool = False
    out: Path | None = None
    encoding: str | None = None


class BatchPlan:
    """A checked batch request. Making one does blocking I/O, and raises UsageError."""

    def __init__(
        self,
        request: BatchRequest,
        limits: BatchLimits,
        settings: Settings,
        principal: PrincipalId,
        store: str,
    ) -> None:
        """`store` is the store's UUID, to keep apart batches of homes that share a namespace."""
        self.request = request
        self._prompt = None if request.contract else request.prompt or "{prompt}"
        path = request.contract or _prompt_contract(settings, limits)
        names: list[str | None] = [*dict.fromkeys(request.models)]
        try:
            checks = [
                preflight.check(path, settings, model=name, principal=principal, to_run=True)
                for name in names or [None]
            ]
        except InvalidContract as error:
            if request.contract:
                raise
            # The user never wrote a prompt's contract, so its file and line would mislead.
            raise UsageError(error.problems[0].cause, error.problems[0].fix) from None
        self.checked = checked = checks[0]
        if checked.contract.for_each:
            cause = "This contract has `for_each`, so a batch could not bound what a row spends."
            raise UsageError(cause, "Run it with `perdure run`, or take the item as an input.")
        required = [name for name, param in checked.contract.inputs.items() if param.required]
        self._needed: list[str] = _COLUMN.findall(self._prompt) if self._prompt else required
        self._records: Callable[[], Iterator[InputRecord]] = lambda: iter([InputRecord(1)])
        self._with_decimal_comma: set[str] = set()
        if request.rows:
            wanted = self._needed if self._prompt else checked.contract.inputs
            default = checked.settings.config().encoding
            self._records = rows.reader(request.rows, wanted, request.encoding, default)
        self.version = submission.version_of(submission.for_batch(checked))
        count, digest = self._survey()
        if (total := count * len(checks) * request.repeat) > MOST_RUNS:
            raise UsageError(f"That is {total:,} runs, and {MOST_RUNS:,} is the most.", "Split it.")
        dry = {"dry_run": request.dry_run}
        models = [submission.environment_columns(each, self.version) | dry for each in checks]
        # A prompt's own caps follow the total, and a higher total must find the same batch.
        job = self._prompt or self.version.behaviour
        shape = [each["model"] for each in models], request.repeat, request.dry_run
        same = derived_id(store, principal, checked.settings.profile, job, shape, digest)
        self.batch = BatchRow(
            id=random_id() if request.fresh else same,
            principal=principal,
            profile=checked.settings.profile,
            contract=checked.contract.name,
            version_id=self.version.id,
            models=models,
            repeat=request.repeat,
            total=total,
            concurrency=4,
        )

    def rows(self) -> Iterator[BatchInputRow]:
        masker = self.checked.settings.masker(self.checked.contract.secret_names)
        for number, record in enumerate(self._records()):
            inputs, error = {}, record.error
            try:
                inputs = {} if error else self._inputs(record.data)
            except UsageError as problem:
                error = str(problem)
            yield BatchInputRow(
                batch_id=self.batch.id,
                number=number,
                principal=self.batch.principal,
                line=record.line,
                data=masker.data(record.data),
                inputs=masker.data(inputs),
                error=error and masker.text(f"Line {record.line}: {error}"),
            )

    def keep_template(self, template: Path) -> None:
        """Copies the workspace once, so that every row starts from the same files."""
        if template.exists():
            return
        if self.checked.contract.worktree:  # Each row has a worktree instead.
            template.mkdir(parents=True, exist_ok=True)
            return
        source, request = self.checked.file.workspace, self.request
        # The rows may hold the expected answers, which the model must not read.
        left_out = {p.resolve() for p in (request.rows, request.out) if p}
        left_out.add(self.checked.settings.home.resolve())
        sizes: list[int] = []

        def ignored(folder: str, names: list[str]) -> list[str]:
            return [name for name in names if not is_wanted(Path(folder, name))]

        def is_wanted(path: Path) -> bool:
            if any(Path(pin).is_relative_to(path) for pin in self.version.pins):
                return True
            is_plain = path.is_symlink() or path.is_file() or path.is_dir()
            return is_plain and path.name not in _NOT_COPIED and path not in left_out

        def copy(old: str, new: str) -> None:
            sizes.append(Path(old).stat().st_size)
            if len(sizes) > _MOST_FILES or sum(sizes) > _LARGEST_WORKSPACE:
                raise UsageError(
                    f"Each row gets a copy of {source}, which is over 50 MB or 5,000 files.",
                    "Set the contract's `workspace` to a folder with only what a row needs.",
                )
            shutil.copy2(old, new)

        try:
            template.parent.mkdir(exist_ok=True)
            with TemporaryDirectory(dir=template.parent) as scratch:
                draft = Path(scratch, "copy")
                shutil.copytree(source, draft, symlinks=True, ignore=ignored, copy_function=copy)
                draft.rename(template)
        except OSError as error:
            if not template.exists():
                raise UsageError(f"{source} cannot be copied: {error}"[:500]) from None

    def _survey(self) -> tuple[int, str]:
        """How many rows there are, and their hash. Refuses a file in which no row could run."""
        count, digest, columns, first_error = 0, "", set[str](), None
        for record in self._records():
            count, digest = count + 1, derived_id(digest, json.dumps(record.data), record.error)
            columns.update(record.data)
            self._with_decimal_comma.update(
                name
                for name, cell in record.data.items()
                if isinstance(cell, str) and rows.decimal_mark(half_width(cell).strip()) == ","
            )
            if record.error and not first_error:
                first_error = f"Line {record.line}: {record.error}"
        where = self.request.rows
        if where and not columns:
            raise UsageError(f"{where} has no usable rows.", first_error)
        inputs = self.checked.contract.inputs
        spare = {_loosely(name): name for name in sorted(columns - inputs.keys())}
        for name in () if self._prompt else sorted(inputs.keys() - columns):
            if near := spare.get(_loosely(name)):  # Or every row would silently get the default.
                raise UsageError(f"{where} has no column `{name}`.", f"Rename `{near}` to that.")
        for name in self._needed:
            if name not in columns and where:
                has = listed(sorted(columns)[:20])
                raise UsageError(f"{where} has no column `{name}`.", f"Rename {has}, or add it.")
            if name not in columns:
                raise UsageError(f"`{name}` needs a value.", "Give a file of rows with it.")
        return count, digest

    def _inputs(self, data: JsonObject) -> JsonObject:
        def cell(found: re.Match[str]) -> str:
            if data.get(found[1]) is None:
                raise UsageError(f"`{found[1]}` has no value.")
            return as_text(data[found[1]])

        if self._prompt:
            return {"prompt": _COLUMN.sub(cell, self._prompt)}
        params = self.checked.contract.inputs
        given = {name: value for name, value in data.items() if name in params}
        for name, value in given.items():
            if isinstance(value, str) and params[name].type in ("integer", "number"):
                unsure = params[name].type == "integer" or name in self._with_decimal_comma
                given[name] = rows.plain_number(value, dot_may_group=unsure)
        return check_values(params, given, "input")


def _loosely(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _prompt_contract(settings: Settings, limits: BatchLimits) -> Path:
    budget: JsonObject = {"tokens": _PROMPT_TOKENS}
    if limits.tokens:
        budget["tokens"] = max(min(limits.tokens // 4, _PROMPT_TOKENS), 1)
    if limits.usd:
        budget["usd"] = min(limits.usd / 4, _PROMPT_USD)
    text = json.dumps(
        {
            "outcome": "This request is met, and the report is the answer:\n\n{input.prompt}",
            "inputs": {"prompt": "string"},
            "workspace": "empty",
            "tools": ["files"],
            "budget": budget,
            "verifier": {"report": {"matches": "."}},
            "consumer": {"name": "owner", "decides": "What to do with the answer."},
        }
    )
    folder = settings.folder("batches") / f"prompt-{derived_id(text)}"
    (folder / "empty").mkdir(parents=True, exist_ok=True)
    write_text(folder / "prompt.yaml", text)
    return folder / "prompt.yaml"
