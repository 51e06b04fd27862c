"""Writes a first contract, and the files that go with it. It never overwrites."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.contracts.schema import json_schema
from perdure.core.errors import UsageError
from perdure.tools.workspace.contract_files import is_yaml

_DEFAULT_NAME = "hello.yaml"
_SCHEMA_NAME = "perdure.schema.json"

_CONTRACT = f"""\
# yaml-language-server: $schema=./{_SCHEMA_NAME}

# The change that a run must bring about. The model is told this.
outcome: folder-overview.md says in a few lines what this folder holds.

# Read before the model starts. Also `file:` (globs too) and `url:`.
sources:
  - command: ls -p

# What the model may call. These two stay inside this folder, and need no approval.
tools: [read_file, write_file]

# A run stops at these limits. Also `usd`, for a model whose price is known.
budget: {{tokens: 100000, time: 5m}}

# A run succeeds only if every check passes. If one fails, its changes are undone.
verifier:
  - file: folder-overview.md

# Who reads the report, and what for.
consumer:
  name: me
  decides: Where to start reading.
"""

_REPLIES = """\
# A scripted model plays these replies in order. The tools and the verifier are real.
- call:
    read_file: {path: .}
- call:
    write_file:
      path: folder-overview.md
      content: "# This folder\\n\\n{last_result}\\n"
- say: folder-overview.md lists what this folder holds.
"""


@dataclass(frozen=True)
class Starter:
    contract: Path
    schema: Path
    replies: Path | None
    """For a scripted model."""
    written: list[Path]
    """A schema or a script that was there already is kept, and is not among these."""


def schema_text() -> str:
    return json.dumps(json_schema(), indent=2) + "\n"


def write_starter(target: str, *, with_replies: bool) -> Starter:
    """`target` is a name, the path of a YAML file, or a folder."""
    try:
        contract = _path_for(target)
        contract.parent.mkdir(parents=True, exist_ok=True)
        if not _create(contract, _CONTRACT):
            raise UsageError(
                f"{contract} exists already, and was left as it is.",
                "Choose another name: perdure init NAME",
            )
        schema = contract.with_name(_SCHEMA_NAME)
        replies = contract.with_suffix(".replies.yaml") if with_replies else None
        beside = {schema: schema_text(), **({replies: _REPLIES} if replies else {})}
        written = [contract, *(path for path, text in beside.items() if _create(path, text))]
    except (OSError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
        raise UsageError(
            f"Cannot write a contract at {target[:200] or _DEFAULT_NAME}: {reason}.",
            "Give a name, or a path in a folder that you can write to.",
        ) from None
    return Starter(contract, schema, replies, written)


def _path_for(target: str) -> Path:
    path = Path(target).expanduser()
    if target.endswith("/") or path.is_dir():
        return path / _DEFAULT_NAME
    return path if is_yaml(path.name) else path.with_name(f"{path.name}.yaml")


def _create(path: Path, text: str) -> bool:
    """Creates a file, or returns False if something of that name is there."""
    with suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
        file.write(text)
        return True
    return False
