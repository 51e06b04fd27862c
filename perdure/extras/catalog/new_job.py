"""The steps of `perdure new`: ask, connect, write the contract, run it once, and schedule it."""

import os
import shlex
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import typer

from perdure.cli import run_watcher, terminal_input
from perdure.cli.caller import settings_of, with_client
from perdure.cli.commands.apply import apply
from perdure.cli.render.output import err, out, plain, print_json, warn
from perdure.cli.setup.questions import ask
from perdure.client import Client
from perdure.client.home import readiness
from perdure.client.job_templates.contract_text import document_of, text_of
from perdure.client.job_templates.questions import Answer
from perdure.client.job_templates.template import JobTemplate
from perdure.client.job_templates.timing import FORMS, timing_from
from perdure.client.runs.views import RunView
from perdure.client.schedules import trigger_words
from perdure.client.schedules.start_times import with_timing
from perdure.client.validation import preflight
from perdure.client.validation.preflight import CheckedContract
from perdure.contracts.loader import load
from perdure.contracts.model import Contract
from perdure.contracts.params import parse_inputs
from perdure.core.document import parse_document
from perdure.core.errors import PerdureError, UsageError
from perdure.core.ids import DEFAULT_PROFILE, OWNER, short
from perdure.core.messages import JsonObject
from perdure.core.problems import BadValue
from perdure.core.states import RunStatus
from perdure.core.text import read_text, write_text
from perdure.core.yaml_writer import styled
from perdure.extras.catalog import prerequisites
from perdure.store import schedules
from perdure.tools.base import EffectClass, ToolError
from perdure.tools.workspace.contract_files import is_yaml

_INTERRUPTED = 130
_YES = ("y", "yes")


@dataclass(frozen=True)
class Options:
    inputs: dict[str, str]
    file: Path | None
    when: str | None
    to: list[str]
    run: bool | None
    schedule: bool | None
    no_sandbox: bool


class NewJob:
    def __init__(
        self,
        context: typer.Context,
        template: JobTemplate,
        options: Options,
        *,
        can_ask: bool,
        as_json: bool,
    ) -> None:
        self._context, self._template, self._options = context, template, options
        self._can_ask, self._as_json = can_ask, as_json
        self._console = err if as_json else out
        self._typed = dict(options.inputs)
        self._contract: Contract | None = None
        self._file: Path | None = None
        self._run: RunView | None = None
        self._is_scheduled = False

    def make(self) -> int:
        """Returns the exit code. However it ends, it says how to go on from there."""
        code = 0
        try:
            self._write()
            code = self._run_and_schedule()
        except (typer.Abort, KeyboardInterrupt):
            self._console.print("\nStopped.")
            code = _INTERRUPTED
        except PerdureError as error:
            if self._file or self._typed != self._options.inputs:
                steps = "".join(f"\n  {each}" for each in self._next_commands())
                error.fix = f"{error.fix or ''}\nTo go on:{steps}"
            raise
        commands = self._next_commands()
        if self._as_json:
            made = {"template": self._template.name, "file": self._file, "run": self._run}
            print_json(made | {"scheduled": self._is_scheduled, "next": commands})
        elif commands:
            out.print("\nTo go on:")
            for command in commands:
                out.print(plain(f"  {command}", "cyan"))
        return code

    def _write(self) -> None:
        template, options, context = self._template, self._options, self._context
        timing = self._timing(options.when) if options.when else None
        file = self._free_file()
        prerequisites.require_programs(template, settings_of(context))
        answers = self._answers()
        is_unconfined = options.no_sandbox or prerequisites.must_be_unconfined(
            template, settings_of(context), can_ask=self._can_ask
        )
        targets = options.to
        principal = context.obj.principal
        draft = text_of(template, answers, document_of(template, answers, principal, priced=True))
        self._contract = load(parse_document(draft, file), settings=settings_of(context)).contract
        if self._can_ask:
            chosen = prerequisites.connect(context, template, self._contract)
            targets = [*targets, *chosen] or prerequisites.ask_for_target(context)
        settings = settings_of(context)
        model = readiness.default_model(settings) if template.uses_model else None
        document = document_of(template, answers, principal, priced=model is None or model.priced)
        if is_unconfined:
            prerequisites.remove_sandbox(document)
        if targets:
            document["consumer"]["deliver"] = styled(targets)
        text = text_of(template, answers, document)
        text = with_timing(text, timing) if timing else text
        preflight.check(parse_document(text, file), settings, principal=principal, to_run=False)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("x", encoding="utf-8") as created:
                created.write(text)
        except OSError as error:
            fix = "Choose another place with --file PATH."
            raise UsageError(f"Cannot write {file}: {error.strerror}.", fix) from None
        self._file = file.absolute()
        self._console.print(plain(f"\nWrote {self._file}. It is yours to read and edit."))

    def _free_file(self) -> Path:
        """Unless one is named, its name is unused, so that the job inherits no other's state."""
        if file := self._options.file:
            file = Path(os.path.expanduser(file))  # noqa: PTH111
            file = file if is_yaml(file.name) else Path(f"{file}.yaml")
            if os.path.lexists(file):
                raise UsageError(f"{file} exists already.", "Choose another with --file PATH.")
            return file
        stem = self._template.name
        names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        free = (name for name in names if not os.path.lexists(f"{name}.yaml"))
        if not readiness.has_store(settings_of(self._context)):
            return Path(f"{next(free)}.yaml")

        async def unused(client: Client) -> str:
            while await client.store.read(schedules.is_used, client.principal, name := next(free)):
                pass
            return name

        return Path(f"{with_client(self._context, unused)}.yaml")

    def _answers(self) -> dict[str, Answer]:
        template, here = self._template, Path.cwd()
        answers = template.answers(self._typed, here)
        for name, question in template.header.questions.items():
            while name not in answers and self._can_ask and question.asked:
                typed = ask(question.ask, question.default or "")
                try:
                    answers[name] = question.read(typed, here)
                    self._typed[name] = typed
                except BadValue as error:
                    out.print(plain(f"{error.cause} {error.fix or ''}".strip(), "yellow"))
        if missing := template.unanswered(answers):
            raise UsageError(missing, "Give each with --input NAME=VALUE.")
        return template.answers(dict.fromkeys(template.header.questions, "") | self._typed, here)

    def _timing(self, typed: str) -> JsonObject:
        triggers = self._template.entries("trigger")
        return timing_from(typed, triggers[0].get("cron") if triggers else None)

    def _checked(self) -> CheckedContract:
        assert self._file
        settings, principal = settings_of(self._context), self._context.obj.principal
        return preflight.check(self._file, settings, principal=principal, to_run=True)

    def _run_and_schedule(self) -> int:
        options = self._options
        if not (options.schedule or (self._can_ask if options.run is None else options.run)):
            return 0
        checked = self._checked()
        acting = [n for n, t in checked.tools.items() if t.traits.effect_class != EffectClass.READ]
        if acting and not (options.run or options.schedule):
            question = f"It can change things, with {', '.join(acting)}. Run it now?"
            if not terminal_input.confirm(question, default=True):
                return 0
        for warning in checked.warnings:
            warn(warning)
        self._console.print("Running it once…\n")
        code = with_client(self._context, lambda client: self._run_once(client, checked))
        assert self._run
        if code or self._run.status.is_open:
            return code
        if checked.contract.trigger.kind != "manual" and self._wants_schedule(checked):
            self._schedule(unproven=self._run.status is RunStatus.SKIPPED)
        return 0

    async def _run_once(self, client: Client, checked: CheckedContract) -> int:
        inputs = parse_inputs(checked.contract.inputs, [])
        self._run = await client.runs.start(checked, inputs, dry_run=False, trigger=None)
        if self._as_json:
            self._run = await client.runs.wait(self._run.id)
            return run_watcher.exit_code(self._run)
        code = await run_watcher.watch(client, self._run, as_json=False)
        self._run = await client.runs.get(self._run.id)
        return code

    def _wants_schedule(self, checked: CheckedContract) -> bool:
        if self._options.schedule is not None or not self._can_ask:
            return bool(self._options.schedule)
        assert self._file and self._run
        if self._run.status is RunStatus.SKIPPED:
            out.print("\nIt had nothing to do, so the rest of the job has not been tried.")
        out.print(plain(f"\nIts schedule: {trigger_words.when(checked.contract.trigger)}."))
        terminal_input.discard_typed_ahead()
        while (typed := ask("Schedule it? Yes, no, or another time", "yes").lower()) not in _YES:
            if typed in ("n", "no"):
                return False
            try:
                write_text(self._file, with_timing(read_text(self._file), self._timing(typed)))
                return True
            except (UsageError, ToolError) as error:
                out.print(plain(f"{error}\nType yes, no, or {FORMS}.", "yellow"))
        return True

    def _schedule(self, *, unproven: bool) -> None:
        assert self._file
        paths = [self._file]
        if self._as_json:
            applied = with_client(
                self._context,
                lambda client: client.applying.apply(paths, prune=False, unproven=unproven),
            )
            for warning in applied.warnings:
                warn(warning)
        else:
            apply(self._context, paths, unproven=unproven)
            out.print(plain(f"\nIt is scheduled. Its results: {self._command('inbox')}"))
        self._is_scheduled = True

    def _next_commands(self) -> list[str]:
        if self._is_scheduled:
            return []
        if self._file is None or self._contract is None:
            return [self._command("new", self._template.name, *self._arguments())]
        file, run = str(self._file), self._run
        if run is None or run.status.is_bad:
            setting_up = prerequisites.missing_steps(self._context, self._template, self._contract)
            steps = [*setting_up, ("run", file), ("apply", file)]
        elif run.status.is_open:
            steps = [("runs", "watch", short(run.id)), ("apply", file)]
        else:
            steps = [("apply", file, *["--unproven"] * (run.status is RunStatus.SKIPPED))]
        return [self._command(*step) for step in steps]

    def _arguments(self) -> list[str]:
        """The options that repeat this command, with the answers so far."""
        options = self._options
        pairs = [
            *(("-i", f"{name}={text}") for name, text in self._typed.items()),
            *(("--to", target) for target in options.to),
            ("--file", str(options.file or "")),
            ("--when", options.when or ""),
        ]
        flags = ["--no-sandbox"] * options.no_sandbox + ["--no-run"] * (options.run is False)
        return [*(word for pair in pairs if pair[1] for word in pair), *flags]

    def _command(self, *words: str) -> str:
        caller = self._context.obj
        profile = ["--profile", caller.profile] * (caller.profile != DEFAULT_PROFILE)
        principal = ["--as", caller.principal] * (caller.principal != OWNER)
        return shlex.join(["perdure", *profile, *principal, *words])
