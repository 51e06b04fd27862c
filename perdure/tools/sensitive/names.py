"""Recognises sensitive files by their paths. The supervisor imports this, so it imports little."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from perdure.core import disk
from perdure.tools.workspace.changes.record import CACHES


class SensitiveKind(Enum):
    ENV = auto()
    """A file of environment variables, of which some are secret."""
    KEY = auto()
    """A key, or a store of passwords."""
    CONFIG = auto()
    """A credential file only if there is a secret in it."""
    STARTUP = auto()


@dataclass(frozen=True)
class FileAccess:
    """What one command may do with sensitive files. Paths are resolved."""

    guarded: tuple[Path, ...] = ()
    """The sensitive files that were found, and that the command may not change."""
    masked_copies: Mapping[Path, Path] = field(default_factory=dict)
    """For each file that holds secrets, the masked copy that the command reads in its place."""
    hidden_folders: tuple[Path, ...] = ()
    """For a container whose workspace is the user's home: the dot folders there."""
    approved: tuple[Path, ...] = ()
    """The files that a person has approved for this command, or that the contract allows."""
    created: tuple[Path, ...] = ()
    """The files that the run itself created."""
    allowed_globs: tuple[str, ...] = ()
    approved_instructions: tuple[Path, ...] = ()
    """Instruction files and git configs that a person has approved for this command."""
    is_background: bool = False
    may_move: bool = False
    """Whether the command may move a sensitive file with its folder.

    That is safe only if no other command of the run can start meanwhile and miss the file.
    """


INSTALLED = frozenset({"node_modules", "site-packages", ".venv", "venv", ".tox", ".git", *CACHES})
"""Folders that programs fill. Nothing in them is the user's own credential or start-up file."""
TOOL_FOLDERS = (".vscode", ".claude", ".cursor", ".gemini", ".codex", ".perdure", ".ssh", ".config")
"""A symlink with one of these names could put a start-up file in place."""
INSTRUCTIONS = (
    *("AGENTS.md", "CLAUDE.md", "SOUL.md", ".agents/skills", ".claude/skills"),
    *("AGENTS.override.md", "CLAUDE.local.md", "GEMINI.md", "HERMES.md", ".hermes.md"),
    *(".cursorrules", ".cursor/rules", ".claude/commands", ".claude/agents", ".claude/rules"),
    ".github/copilot-instructions.md",
)
"""What Perdure, and then what other agents, load as instructions."""

_FIXTURES = frozenset({"test", "tests", "__tests__", "spec", "fixtures", "testdata"})
_TEMPLATE = re.compile(r"(^|[._-])(example|sample|template|tmpl|tpl|dist|defaults|schema)($|[._-])")
_NAMES = re.compile(
    r"(?P<ENV>\.env([._-](?!(.*\.)?([cm]?[jt]s|py|md)$).*)?|.+\.env|\.dev\.vars|\.flaskenv"
    r"|\.secrets)"
    r"|(?P<KEY>id_(rsa|dsa|ecdsa|ed25519)([_-][\w-]*)?|[._]netrc|\.pgpass|\.git-credentials"
    r"|\.htpasswd|\.vault-token|\.vault_pass(word)?(\.txt)?|.+\.(p12|pfx|ppk|kdbx))"
    r"|(?P<CONFIG>.+\.(pem|key|p8|tfvars|tfstate(\.backup)?)|\.npmrc|\.yarnrc\.yml|\.pypirc"
    r"|\.my\.cnf|\.s3cfg|\.boto|kubeconfig|credentials|(auth|token)\.json"
    r"|(.*[._-])?(secrets?|credentials)\.(json|ya?ml|toml|ini|txt)"
    r"|(client_secret|.*service[_-]?account).*\.json)"
    r"|(?P<STARTUP>\.(bash|zsh|ksh|csh|tcsh|env|vim|ex|pdb|irb|screen|xinit)rc|\.(z|x|r)?profile"
    r"|\.bash_(profile|login|logout|aliases)|\.z(shenv|login|logout)|\.(gdb|lldb)init|\.gitconfig"
    r"|\.tmux\.conf|\.nvim\.lua|\.mcp\.json|(site|user)customize\.py)"
)
_STARTS = (".", "_netrc", "id_")
_ENDS = (
    *(".env", ".p12", ".pfx", ".ppk", ".kdbx", ".pem", ".key", ".p8", ".tfvars", ".tfstate"),
    *(".backup", "kubeconfig", "credentials", "customize.py"),
    *(".json", ".yml", ".yaml", ".toml", ".ini", ".txt"),
)
"""Each name that `_NAMES` matches has one of these starts or ends, which are quicker to test."""
_PATHS = re.compile(
    r"/(?:(?P<KEY>\.(ssh|gnupg)(/|$)|\.aws/(credentials$|sso/|cli/)|\.kube/config$"
    r"|\.docker/config\.json$|\.config/(gh/hosts\.yml$|gcloud/))"
    r"|(?P<STARTUP>\.vscode/(tasks|mcp)\.json$|\.cursor/(mcp|hooks)\.json$|\.codex/config\.toml$"
    r"|\.(claude|gemini)/settings(\.local)?\.json$|\.claude/hooks/|\.perdure/plugins/"
    r"|\.config/(autostart|systemd|environment\.d|fish|nvim|git)/))"
)
_RUN_FROM_HOME = ("bin", "library/launchagents")
_ORDINARY_IN_HOME = INSTALLED | {".gitignore"}


def may_be_sensitive(name: str) -> bool:
    """False if a file of this name is sensitive only in certain dot folders."""
    return (folded := name.casefold()).endswith(_ENDS) or folded.startswith(_STARTS)


def kind_of(path: str, top: str) -> SensitiveKind | None:
    """Classifies a file by its absolute path. `top` is the workspace."""
    *folders, name = path.removeprefix(top).casefold().split("/")
    if not INSTALLED.isdisjoint(folders):
        return None
    by_path = _PATHS.search(path.casefold()) if "/." in path else None
    if not (found := by_path or _NAMES.fullmatch(name)):
        return None
    kind = SensitiveKind[str(found.lastgroup)]
    if by_path or kind is SensitiveKind.STARTUP:
        return kind
    is_fixture = kind is not SensitiveKind.ENV and not _FIXTURES.isdisjoint(folders)
    return None if is_fixture or _TEMPLATE.search(name) else kind


def is_instruction_file(path: str) -> bool:
    """Whether agents load a file of this name as instructions, in whichever folder it is."""
    folded = disk.folded("/" + posixpath.normpath(path.replace("\\", "/")))
    return any(f"/{name.casefold()}/" in folded for name in INSTRUCTIONS)


def leads_to_instructions(path: str) -> bool:
    """Whether the path is a folder such as `.claude`, where a symlink could add instructions."""
    folder = f"{path.rpartition('/')[2].casefold()}/"
    return any(name.startswith(folder) for name in INSTRUCTIONS)


def takes_effect_when_new(path: str, kind: SensitiveKind | None) -> bool:
    """Whether creating this file has an effect by itself.

    A new `.env` holds nobody's secret, but a new `.ssh/authorized_keys` lets somebody in.
    """
    return kind is SensitiveKind.STARTUP or (
        kind is SensitiveKind.KEY and bool(_PATHS.search(path.casefold()))
    )


def home_entry(path: str, top: str, home: str) -> str | None:
    """Returns the dot file or folder of the user's home that `path` is in.

    This applies only if the workspace holds the home. No list of credential and start-up files is
    complete, so there they all count.
    """
    if not (f"{home}/".startswith(f"{top.rstrip('/')}/") and path.startswith(f"{home}/")):
        return None
    name = path[len(home) + 1 :]
    first = name.partition("/")[0]
    if first.startswith(".") and first not in _ORDINARY_IN_HOME:
        return f"{home}/{first}"
    is_run = f"{name.casefold()}/".startswith(tuple(f"{each}/" for each in _RUN_FROM_HOME))
    return path if is_run and name.casefold() not in _RUN_FROM_HOME else None
