"""The core's code names no outside service. Comments may, to say whose habit a rule allows for."""

import ast
import re
from pathlib import Path

import perdure
from perdure.registry.built_in import modules_in

PACKAGE = Path(perdure.__file__).parent
ALSO_PROTOCOLS = {"openai", "email", "ssh", "calendar"}
ALLOWED = {
    # Patterns that recognise a key, or the name of one.
    "core/key_shapes.py": {
        "anthropic",
        "docker",
        "github",
        "groq",
        "openrouter",
        "slack",
        "telegram",
        "xai",
    },
    "client/mcp/secrets.py": {"github"},
    "config/run_variables.py": {"bedrock"},
    "config/settings.py": {"bedrock"},
    # The user's own programs and their files, which need guarding with or without an integration.
    "client/mcp/config_files.py": {"gemini"},
    "tools/contract_commands/environment.py": {"azure", "github", "slack"},
    "tools/contract_commands/programs.py": {"docker", "slack"},
    "tools/sandbox/visible_paths.py": {"docker"},
    "tools/sensitive/names.py": {"docker", "gemini", "github"},
    # The name of a webhook signature's format, which other senders use too.
    "client/schedules/webhooks.py": {"github"},
    "core/signatures.py": {"github"},
    # Examples in messages.
    "agent/skills/install.py": {"github"},
    "cli/commands/install.py": {"telegram"},
    "client/validation/provenance_checks.py": {"slack"},
    "config/schema.py": {"ollama"},
    "core/fields.py": {"anthropic", "ollama"},
    "providers/models.py": {"anthropic"},
}


def words_in_code(file):
    nodes = [*ast.walk(ast.parse(file.read_text()))]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    code = (n for n in nodes if not (isinstance(n, ast.Constant) and n in docstrings))
    text = " ".join(value for node in code for value in vars(node).values() if type(value) is str)
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", text)}


def test_the_core_names_no_service():
    modules = modules_in("perdure.integrations")
    services = {module.__name__.rpartition(".")[2] for module in modules} - ALSO_PROTOCOLS
    names = (file.relative_to(PACKAGE).as_posix() for file in PACKAGE.rglob("*.py"))
    core = (name for name in names if not name.startswith(("integrations/", "extras/")))

    found = {name: named for name in core if (named := words_in_code(PACKAGE / name) & services)}

    assert found == ALLOWED
