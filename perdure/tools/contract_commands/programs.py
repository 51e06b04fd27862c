"""The programs and Python code that are known to run no code from their working folder."""

import ast
import re
import sys

SHELLS = frozenset({"sh", "bash", "dash", "ash", "ksh"})

BUILT_INS = frozenset(
    """: [ [[ break cd command continue declare echo eval exec exit export false getopts kill let
    local mapfile popd printf pushd pwd read readonly return set shift shopt test trap true type
    typeset ulimit umask unset wait""".split()  # noqa: SIM905
)

_TAKE_DATA_ONLY = frozenset(
    """base64 basename bc cal cat chmod cksum cmp column comm cp cut date dd df diff dig dirname
    du egrep env expand expr fgrep file find flock fmt fold free getent grep gunzip gzip head host
    hostname iconv id ionice join journalctl jq ln logger ls lsof md5sum mkdir mktemp mv nc nice nl
    nohup nproc nslookup od paste pgrep ping printenv ps readlink realpath rev rg rm rmdir seq
    setsid sha1sum sha256sum sha512sum shasum shuf sleep sort split ss stat stdbuf sync tac tail tee
    time timeout touch tr tree truncate uname uniq unzip uptime uuidgen wc whoami which xargs
    xmllint xxd xz yes yq zcat zip
    aws az gcloud gsutil himalaya mail msmtp notify-send op pass rclone redis-cli rsync scp sendmail
    stripe""".split()  # noqa: SIM905
)

_TAKE_CODE_BY_OPTION = {
    **dict.fromkeys(
        ("awk", "gawk", "mawk"), r"-[fEil].*|--(file|exec|include|load).*|.*system *\(.*"
    ),
    "sed": r"-[nErsuz]*f.*|--file.*",
    "curl": r"-[a-zA-Z]*K.*|--config",
    "wget": r"-i|--(input-file|config).*",
    "tar": r"-I.*|--(use-compress-program|to-command|checkpoint-action).*",
    "kubectl": r"-[fk].*|--(filename|kustomize|kubeconfig).*",
    "docker": r"build|buildx|compose|run|create",
    "systemctl": r"link|.*/.*",
    "psql": r"-f.*|--file.*|\\i.*",
    "mysql": r"(?i:.*source .*)",
    "sqlite3": r"--?init|\.(read|load) .*",
    "ssh": r"-F.*",
}
"""Programs that load code only when given certain arguments, each with a pattern for those."""

RUN_THEIR_INPUT = frozenset({"psql", "mysql", "sqlite3", "ssh"})

_GIT_READS = frozenset(
    """blame cat-file describe diff for-each-ref grep log ls-files ls-remote ls-tree merge-base
    rev-list rev-parse shortlog show show-ref status""".split()  # noqa: SIM905
)
_GIT_WRITES = frozenset(
    """add branch checkout cherry-pick clean clone commit config fetch init merge mv pull push
    remote reset restore revert rm stash switch symbolic-ref tag update-ref""".split()  # noqa: SIM905
)
_GIT_OPTION = re.compile(r"(-[Cc] \S+ |-\S+ )*")
_STARTS_GIT = re.compile(r"(pr (create|checkout|merge)|mr (create|checkout)|repo|issue develop)\b")

NEED_PRIVILEGES = frozenset({"sudo", "doas", "su", "pkexec", "crontab", "at"})
"""Programs that are set-user-ID or set-group-ID, which has no effect in any sandbox."""

_MODULES_THAT_RUN_CODE = frozenset(
    """bdb cProfile code codeop ctypes doctest imp importlib marshal pdb pickle pkgutil profile pty
    pydoc runpy shelve site subprocess timeit trace unittest venv zipimport""".split()  # noqa: SIM905
)
_LIBRARIES = frozenset(
    """aiohttp boto3 botocore bs4 dateutil feedparser httpx jsonschema lxml psycopg psycopg2
    pydantic pytz requests slack_sdk stripe urllib3 yaml""".split()  # noqa: SIM905
)
"""Libraries that are known to load no code from the current folder."""
_RUNS_CODE = re.compile(
    r"exec[lv]?p?e?|eval|__import__|system|popen|(posix_)?spawn[lvpe]*|(create_)?subprocess_\w+"
    r"|fileConfig|unsafe_load|(Unsafe)?Loader|load_extension"
)


def loads_no_code(name: str, arguments: list[str], *, has_git_hooks: bool) -> bool:
    """Whether a program is known to load no code when given these arguments.

    A git hook counts as loading code: it is the owner's, but it usually runs the project's code.
    """
    if name in _TAKE_CODE_BY_OPTION:
        return not any(re.fullmatch(_TAKE_CODE_BY_OPTION[name], each, re.S) for each in arguments)
    if name == "git":
        action = _GIT_OPTION.sub("", " ".join(arguments), count=1).partition(" ")[0]
        return action in _GIT_READS or (action in _GIT_WRITES and not has_git_hooks)
    if name in ("gh", "glab"):
        return not (has_git_hooks and _STARTS_GIT.match(" ".join(arguments)))
    return name in _TAKE_DATA_ONLY


def imports(tree: ast.Module) -> set[str]:
    """Returns the top-level names of the modules that the code imports."""
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names.append("." if node.level else node.module or ".")
    return {name.partition(".")[0] or "." for name in names}


def is_harmless_module(name: str) -> bool:
    is_known = name in sys.stdlib_module_names or name in _LIBRARIES
    return is_known and name not in _MODULES_THAT_RUN_CODE


def way_to_run_code(tree: ast.Module) -> str | None:
    """Returns the first name in the code through which it could run other code."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="sys"), attr="path"):
                return "sys.path"
            case ast.Name(id="exec" | "eval" | "__import__" as name):
                return name
            case ast.Attribute(attr=name) | ast.alias(name=name) if _RUNS_CODE.fullmatch(name):
                return name
    return None
