"""One job as the text of a contract."""

import glob
import os
import re
import shlex
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from perdure.agent.skills.document import as_name
from perdure.core.durations import format_duration
from perdure.core.errors import UsageError
from perdure.core.ids import DEFAULT_PROFILE
from perdure.core.labels import one_line
from perdure.core.messages import JsonObject
from perdure.extras.hermes_import import delivery, scripts
from perdure.extras.hermes_import.models import ModelMapping
from perdure.extras.hermes_import.profile_import import ProfileImport
from perdure.extras.hermes_import.source import mapping, word, words
from perdure.extras.hermes_import.triggers import timing_of
from perdure.extras.hermes_import.yaml_writer import BRACE, YamlPage, literal

HEADER = "Imported from Hermes, where this was job"

_GATE = r'"wakeAgent"\s*:\s*false.*\}\s*$'
_SILENT = "Where this says to answer [SILENT], call finish with nothing_to_report instead."
_SCRIPT_SECONDS = 300
_REVIEW_TOOLS = "REVIEW: keep only the tools that it needs."
_NO_WEB = "For web pages, add `web` and a `host` source."
_FEWER_TOOLS = (
    "In Hermes they had every tool. Here they have files, commands that ask first, and the hosts "
    "that their prompts name. See `tools` in each contract."
)
_USUAL_TOOLS = ["files", "terminal"]
_WHOLE_SET = [*_USUAL_TOOLS, "web"]
_HOST = re.compile(r"https?://((?:[a-z0-9][a-z0-9-]*\.)+[a-z]{2,})(?![\w@-]|:\d)", re.I | re.ASCII)
_TOOLSETS = {
    "file": ["files"],
    "terminal": ["terminal", "process"],
    "code_execution": ["execute_code"],
    "search": ["web_search"],
    "delegation": ["delegate_task"],
    "safe": ["web"],
    "no_mcp": [],
    **{name: [name] for name in ("web", "browser", "skills", "memory", "session_search", "todo")},
    **dict.fromkeys(("all", "*", "hermes-cli", "hermes-cron", "debugging"), _WHOLE_SET),
}
_ASKING = {"skills": "skill_manage", **{t: t for t in ("terminal", "execute_code", "memory")}}
_PROJECT_FILES = (".hermes.md", "HERMES.md", "AGENTS.md", "CLAUDE.md", ".cursorrules")
_KNOWN = """
    id name prompt skills skill model provider base_url provider_snapshot model_snapshot script
    no_agent context_from schedule schedule_display repeat enabled state paused_at paused_reason
    created_at updated_at next_run_at deliver origin enabled_toolsets workdir fire_claim run_claim
"""


@dataclass(frozen=True)
class JobResources:
    """What a profile's jobs can refer to."""

    models: ModelMapping
    zone: ZoneInfo | None
    skills: dict[str, str]
    scripts: set[Path]
    contracts: dict[str, str] = field(default_factory=dict)
    """Each contract's name, by the id of its job."""


class JobContract:
    """Converts one Hermes job to a contract. Raises UsageError if the job could do nothing."""

    def __init__(
        self,
        migration: ProfileImport,
        resources: JobResources,
        job: JsonObject,
        job_id: str,
        name: str,
    ) -> None:
        self._move, self._stock, self._job = migration, resources, job
        self._id, self._name = job_id, name
        self.timing = timing_of(job, resources.zone)
        self.targets, lost = delivery.targets_of(migration, job)
        self.gaps = [*self.timing.gaps, *lost]
        self._is_quiet = "[SILENT]" in word(job.get("prompt")).upper() and not job.get("no_agent")
        self._workspace = self._find_workspace()
        self.text = str(self._page())

    def _page(self) -> YamlPage:
        page, job, timing = YamlPage(), self._job, self.timing
        title = one_line(word(job.get("name")))
        page.comment(f"{HEADER} {self._id}.")
        page.comment(f"Its name there: {title}" if title and title != self._name else "")
        page.gap()
        page.put("name", self._name)
        profile = self._move.settings.profile
        page.put("profile", None if profile == DEFAULT_PROFILE else profile)
        page.put("workspace", str(self._workspace or ""))
        if timing.off:
            page.put("enabled", False, timing.off)
        page.gap()
        page.put("trigger", timing.trigger, " ".join(timing.gaps))
        if job.get("no_agent"):
            self._without_model(page)
        else:
            self._with_model(page)
        page.put(
            "verifier",
            [{"report": {"matches": "."}}],
            "REVIEW: this checks only that there is a report. Check what would make it right.",
        )
        consumer: JsonObject = {
            "name": self._move.client.principal,
            "decides": "Whether the result needs any action.",
        }
        consumer |= {"deliver": self.targets} if self.targets else {}
        consumer |= {"quiet": True} if self._is_quiet else {}
        page.put("consumer", consumer, "REVIEW: say who reads this, and what they decide with it.")
        stop = {"runs": timing.runs_left} if timing.runs_left else {}
        if self.targets or job.get("no_agent"):
            page.put("stop", stop, "The runs that it had left.")
        else:
            why = "It pauses once 10 results lie unread in the inbox. `never` turns that off."
            page.put("stop", stop | {"unread": 10}, why)
        unknown = {key for key, value in job.items() if value and not key.startswith("last_")}
        if unknown := unknown - {*_KNOWN.split()}:
            self.gaps.append(f"Perdure does not know its {', '.join(sorted(unknown))}.")
        return page

    def _without_model(self, page: YamlPage) -> None:
        if not (command := self._command()):
            raise UsageError("It has no model and no script, so there is nothing to run.")
        # A step always has a result, so only a source can keep a run silent as Hermes does.
        kept = self._path(Path(f".{self._name}.out"))
        page.gap()
        page.put("outcome", "What the script prints is reported.")
        source = {
            "command": f"({command}) > {shlex.quote(kept)} && cat {shlex.quote(kept)}",
            "timeout": self._timeout(),
            "skip_if": rf"^\s*$|{_GATE}",
        }
        why = 'No output, or a last line of {"wakeAgent": false}, skips the run.'
        page.put("sources", [source], why)
        page.put("steps", [{"show_output": {}}])
        page.put("tools", ["show_output"])
        show = {"description": "What the script printed.", "do": {"run": ["cat", kept]}}
        page.put("actions", {"show_output": show | {"read_only": True}})
        budget = {"time": self._timeout(60), "retries": 0}
        page.put("budget", budget, "REVIEW: Hermes has no budget. No model runs here.")

    def _with_model(self, page: YamlPage) -> None:
        if isinstance(self._job.get("prompt"), dict | list):
            raise UsageError("Its prompt is not text.")
        prompt = word(self._job.get("prompt")).replace("\r\n", "\n")
        skills, sources = self._skills(), self._sources()
        if not (prompt or skills or sources):
            raise UsageError("It has no prompt, skill or script, so there is nothing to do.")
        if "[secret:" in prompt:
            self.gaps.append("A secret in its prompt was masked. Use an action to send it.")
        instructions = literal(f"{prompt}\n\n{_SILENT}" if self._is_quiet else prompt)
        page.put(
            "outcome",
            "The instructions are carried out, and the result is reported.",
            "REVIEW: say what is different once this has run.",
        )
        page.put("instructions", instructions)
        if BRACE in instructions.replace(f"{{{BRACE}}}", ""):
            why = "It keeps the braces in the instructions from being read as placeholders."
            page.put("inputs", {"brace": {"default": "{"}}, why)
        page.put("skills", skills)
        try:
            page.put("model", self._stock.models.of_job(self._job))
        except UsageError as error:
            self.gaps.append(f"{error} It runs on the profile's model.")
        tools, hosts = self._tools(prompt)
        page.put("sources", [*sources, *({"host": host} for host in hosts)])
        page.put("tools", tools, _REVIEW_TOOLS if hosts else f"{_REVIEW_TOOLS} {_NO_WEB}")
        self._authority(page, tools)
        budget = {
            "tokens": "300,000",
            "model_calls": 25,
            "time": "15m",
            "per_day": {"tokens": "3,000,000"},
        }
        page.put("budget", budget, "REVIEW: Hermes has no budget. This one is a cautious guess.")

    def _skills(self) -> list[str]:
        found = []
        for stated in words(self._job.get("skills") or self._job.get("skill")):
            if name := self._stock.skills.get(as_name(stated.rpartition("/")[2])):
                found.append(name)
            else:
                self.gaps.append(f"Its skill `{stated}` is not here, so it runs without.")
        return list(dict.fromkeys(found))

    def _sources(self) -> list[JsonObject]:
        found: list[JsonObject] = []
        if command := self._command():
            found.append({"command": command, "timeout": self._timeout(), "skip_if": _GATE})
        for job_id in words(self._job.get("context_from")):
            if name := self._stock.contracts.get(self._id if job_id == "self" else job_id):
                found.append({"contract": name, "required": False})
            else:
                self.gaps.append(f"It takes context from job {job_id}, which is not here.")
        if self._workspace and self._job.get("workdir"):
            there = [name for name in _PROJECT_FILES if (self._workspace / name).is_file()]
            found += [{"file": name, "required": False} for name in there[:1]]
        return found

    def _tools(self, prompt: str) -> tuple[list[str], list[str]]:
        """Its tools, and the hosts that they may reach."""
        if not (stated := words(self._job.get("enabled_toolsets"))):
            self._move.gap("jobs that name no toolsets", _FEWER_TOOLS)
            hosts = list(dict.fromkeys(map(str.lower, _HOST.findall(prompt))))
            return [*_USUAL_TOOLS, *(["web_fetch"] if hosts else [])], hosts
        if lacking := [name for name in stated if name not in _TOOLSETS]:
            self.gaps.append(f"It runs without these toolsets: {', '.join(lacking)}.")
        tools = list(dict.fromkeys(tool for name in stated for tool in _TOOLSETS.get(name, ())))
        return tools, ["*"] if {"web", "browser"} & {*tools} else []

    def _authority(self, page: YamlPage, tools: list[str]) -> None:
        authority: JsonObject = {}
        if asking := [_ASKING[tool] for tool in tools if tool in _ASKING]:
            authority["ask"] = asking
        if "files" in tools and (in_reach := self._scripts_in_reach()):
            # They run outside the sandbox, and what they import is not pinned.
            authority["refuse"] = [
                {"tool": tool, "when": {"path": pattern}}
                for pattern in in_reach
                for tool in ("write_file", "patch")
            ]
        why = "A call under `ask` waits for you. Move it to `alone` once you trust the job."
        page.put("authority", authority, why if asking else "")

    def _scripts_in_reach(self) -> list[str]:
        """Patterns for the imported scripts, of any profile, that lie in its workspace."""
        migration = self._move
        top, workspace = (
            migration.report.to.resolve(),
            (self._workspace or migration.folder).resolve(),
        )
        if top.is_relative_to(workspace):
            places = scripts.FOLDER, f"profiles/*/{scripts.FOLDER}"
            above, used = top, [each for each in places if any(migration.source.top.glob(each))]
        elif (above := migration.folder.resolve()).is_relative_to(workspace):
            used = [scripts.FOLDER] if self._stock.scripts else []
        else:
            return []
        start = Path(glob.escape(str(above.relative_to(workspace))))
        return [str(start / each / "*") for each in used]

    def _command(self) -> str | None:
        """The script's command. As in Hermes, it runs in the job's folder, or else its own."""
        if not (stated := word(self._job.get("script"))):
            return None
        path = Path(scripts.FOLDER, scripts.named(stated, self._stock.scripts))
        program = scripts.interpreter(path)
        if self._workspace and self._job.get("workdir"):
            return f"{program} {shlex.quote(self._path(path))}"
        name = f"./{path.name}" if path.name.startswith("-") else path.name
        folder = self._path(path).rpartition("/")[0]
        return f"cd {shlex.quote(folder)} && {program} {shlex.quote(name)}"

    def _path(self, path: Path) -> str:
        """The path of a file beside the contract, as seen from the workspace."""
        if literal(text := str(self._move.folder / path if self._workspace else path)) != text:
            raise UsageError(f"The braces in {text} would be read as a placeholder.", "Rename it.")
        return text

    def _timeout(self, spare: int = 0) -> str:
        stated = word(mapping(self._move.config.get("cron")).get("script_timeout_seconds"))
        seconds = (int(stated) if stated.isdecimal() else 0) or _SCRIPT_SECONDS
        return format_duration(timedelta(seconds=seconds + spare))

    def _find_workspace(self) -> Path | None:
        usual = word(mapping(self._move.config.get("terminal")).get("cwd"))
        stated = word(self._job.get("workdir")) or ("" if self._job.get("no_agent") else usual)
        if stated in ("", ".", "auto", "cwd"):
            return None
        if folder := folder_outside(self._move, stated):
            return folder
        self.gaps.append(
            f"Its folder {stated} is missing or in the Hermes home, so it uses the contract's."
        )
        return None


def folder_outside(migration: ProfileImport, stated: str) -> Path | None:
    """The folder, if an agent can work there without changing the Hermes home."""
    path = Path(os.path.expanduser(stated))  # noqa: PTH111
    is_there = path.is_absolute() and os.path.isdir(path)  # noqa: PTH112
    return path if is_there and not path.resolve().is_relative_to(migration.source.top) else None
