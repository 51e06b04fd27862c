"""Credential and start-up files, through each tool."""

import base64
import os
import re
from dataclasses import replace

import pytest

from perdure.contracts.model import Authority, Contract
from perdure.core.masking import replace_spans
from perdure.policy.authority import AuthorityLevel, decide_authority
from perdure.tools.base import ToolError
from perdure.tools.files.read_write import Patch, ReadFile, WriteFile
from perdure.tools.files.search import SearchFiles
from perdure.tools.sensitive import inventory, names, values
from perdure.tools.sensitive.inventory import run_masker
from perdure.tools.shell.command_tools import ExecuteCode
from perdure.tools.shell.terminal import Terminal
from tests.support.keys import github_token, pem

SECRET = "planted-7f3a9c1e5b"
ENV = f"DEBUG=true\nSHOP_KEY={SECRET}\nDB_PASSWORD=postgres\n"
ALONE = Authority.model_validate({"alone": ["files", "terminal", "execute_code"]})


def decision(bench, tool, **arguments):
    return decide_authority(ALONE, tool, tool.facets(bench.call(tool, **arguments)), confined=True)


def asks(bench, tool, **arguments):
    found = decision(bench, tool, **arguments)
    return found.level is AuthorityLevel.ASK and not found.subjects


async def approved(bench, tool, **arguments):
    assert asks(bench, tool, **arguments)
    return await tool.run(replace(await bench.prepare(tool, **arguments), needs_approval=True))


def allow(bench, **authority):
    fields = {"name": "job", "outcome": "Done.", "verifier": {"file": "out"}}
    fields |= {"consumer": {"name": "me", "decides": "What next."}, "budget": {"model_calls": 5}}
    bench.change(contract=Contract.model_validate(fields | {"authority": authority}))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, "") for name in (".env", "api/.env.production", "prod.env", ".ENV", ".netrc")),
        *((name, "") for name in (".ssh/config", "id_ed25519", ".aws/credentials", "me.p12")),
        *((name, "") for name in (".bashrc", ".envrc", ".vscode/tasks.json", "sitecustomize.py")),
        ("deploy.pem", pem()),
        (".npmrc", f"//localhost:4873/:_authToken={SECRET}"),
        ("credentials.json", f'{{"id":1,"client_secret":"{SECRET}"}}'),
        ("secrets.yaml", f"shop: {SECRET}"),
        ("config/master.key", SECRET),
    ],
    ids=lambda value: value[:20],
)
def test_a_sensitive_file_asks_by_every_file_tool(bench, name, content):
    bench.put(name, content)
    assert asks(bench, ReadFile(), path=name)
    assert asks(bench, SearchFiles(), pattern="a", path=f"./x/../{name}")
    assert asks(bench, WriteFile(), path=str(bench.root / name), content="")
    assert asks(bench, Patch(), path=name, old_string="a", new_string="b")
    assert name in decision(bench, ReadFile(), path=name).why


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, ENV) for name in (".env.example", ".env.local.sample", "node_modules/a/.env")),
        *((name, "") for name in (".venv/bin/activate", ".env/bin/activate", ".env.d.ts")),
        *((name, "") for name in ("id_rsa.pub", ".gitignore", "secrets.py", ".docker/Dockerfile")),
        ("tests/fixtures/server.key", pem()),
        ("ca.pem", pem("CERTIFICATE")),
        (".npmrc", "save-exact=true\n//localhost/:_authToken=${NPM_TOKEN}"),
    ],
    ids=lambda value: value[:20],
)
def test_an_ordinary_file_asks_nothing(bench, name, content):
    bench.put(name, content)
    assert decision(bench, ReadFile(), path=name).level is AuthorityLevel.ALONE
    assert decision(bench, WriteFile(), path=name, content="").level is AuthorityLevel.ALONE


def test_of_new_files_only_those_ask_that_take_effect(bench):
    assert not asks(bench, WriteFile(), path=".env", content="")
    for name in (".zshrc", ".ssh/authorized_keys", "app/.vscode/tasks.json"):
        assert asks(bench, WriteFile(), path=name, content="")


def test_a_link_in_either_direction_is_no_way_round(bench):
    (bench.root / "soft").symlink_to(bench.put(".env", ENV))
    os.link(bench.root / ".env", bench.root / "hard")
    (bench.root / "prod.env").symlink_to(bench.put("config/live", ENV))
    (bench.user / ".zshrc").symlink_to(bench.put("dotfiles/zsh"))
    for name in ("soft", "hard", "prod.env", "config/live", "dotfiles/zsh"):
        assert asks(bench, ReadFile(), path=name), name


async def test_a_file_that_became_sensitive_after_the_ruling_is_not_used(bench):
    (bench.root / "notes").symlink_to(bench.put(".bashrc", "old"))
    for tool, more in ((ReadFile(), {}), (WriteFile(), {"content": "new"})):
        with pytest.raises(ToolError, match="needs approval"):
            await bench.do(tool, path="notes", **more)
    assert (bench.root / ".bashrc").read_text() == "old"


def test_in_the_home_every_dot_file_asks(bench):
    bench.change(workspace=bench.user)
    for name in (".bash_history", ".config/any/tool.toml", ".local/bin/ls", "bin/ls"):
        assert asks(bench, WriteFile(), path=name, content=""), name
    assert not asks(bench, WriteFile(), path="project/.eslintrc", content="")


@pytest.mark.parametrize(
    "authority",
    [{"sensitive_files": [".env"]}, {"alone": {"tool": "read_file", "when": {"path": ".env"}}}],
)
async def test_a_contract_can_allow_a_file_by_name(bench, authority):
    bench.put(".env", ENV)
    bench.put("api/.env", "A_KEY=another-1234")
    allow(bench, **authority)
    assert (await bench.do(ReadFile(), path=".env")).text == ENV
    assert (await bench.sh("cat .env; echo A=1 >> .env")).text.endswith(ENV.strip())
    assert asks(bench, ReadFile(), path="api/.env")


def test_a_wildcard_in_a_rule_names_no_file(bench):
    bench.put(".env", ENV)
    allow(bench, alone={"tool": "read_file", "when": {"path": "*"}})
    assert asks(bench, ReadFile(), path=".env")


async def test_secrets_stay_masked_after_approval_and_cannot_be_written_back(bench):
    file = bench.put(".env", ENV)
    shown = (await approved(bench, ReadFile(), path=".env")).text
    assert shown == "DEBUG=true\nSHOP_KEY=[secret:SHOP_KEY]\nDB_PASSWORD=[secret:DB_PASSWORD]\n"
    with pytest.raises(ToolError, match="would destroy"):
        await approved(bench, WriteFile(), path=".env", content=shown)
    change = {"path": ".env", "old_string": "true", "new_string": "false"}
    preview = await Patch().preview(bench.call(Patch(), **change))
    result = await approved(bench, Patch(), **change)
    assert "+DEBUG=false" in preview and "postgres" not in preview + str(result.changes)
    assert file.read_text() == ENV.replace("true", "false")


async def test_a_patch_cannot_spell_out_a_secret(bench):
    bench.put(".env", ENV)
    bench.put("app.py", f"KEY = '{github_token()}'")
    for path, right in ((".env", "KEY=pl"), (".env", " KEY=pl"), ("app.py", github_token()[:6])):
        errors = set()
        for guess in (right, right[:-1] + "?"):
            with pytest.raises(ToolError) as raised:
                await bench.prepare(Patch(), path=path, old_string=guess, new_string="")
            errors.add(str(raised.value))
        assert len(errors) == 1


async def test_a_masked_key_is_not_written_over_the_real_one(bench):
    file = bench.put("app.py", content := f"KEY = '{github_token()}'\n")
    shown = (await bench.do(ReadFile(), path="app.py")).text
    assert shown == "KEY = '[secret:github_token]'\n"
    with pytest.raises(ToolError, match="would destroy"):
        await bench.do(WriteFile(), path="app.py", content=shown)
    with pytest.raises(ToolError, match="would destroy"):
        await bench.sh(f"cat > app.py <<'EOF'\n{shown}EOF")
    assert file.read_text() == content


async def test_a_search_shows_no_line_of_a_sensitive_file(bench):
    for name in (".env", ".ssh/config", "notes.txt"):
        bench.put(name, ENV)
    found = (await bench.do(SearchFiles(), pattern="KEY")).text
    assert found.splitlines() == [
        "notes.txt:2:SHOP_KEY=[secret:SHOP_KEY]",
        "[Not searched, since reading them needs approval: .ssh, .env]",
    ]
    found = (await approved(bench, SearchFiles(), pattern="DEBUG|post", path=".env")).text
    assert found == ".env:1:DEBUG=true"


async def test_a_command_reads_a_masked_copy_that_still_loads(bench):
    bench.put(".env", ENV + "DATABASE_URL=postgres://app:hunter22@localhost/app\n")
    bench.put("deploy/id_rsa", pem())
    script = 'set -a; . ./.env; echo "$DEBUG $DATABASE_URL"'
    assert decision(bench, Terminal(), command=script).level is AuthorityLevel.ALONE
    note, shown = (await bench.sh(script)).text.splitlines()
    assert shown == "true postgres://app:perdure-masked-password@localhost/app"
    assert "`sensitive_files`" in note
    encoded = (await bench.sh("cat .e* deploy/* | base64 -w0")).text.splitlines()[-1]
    seen = base64.b64decode(encoded).decode()
    assert "DEBUG=true" in seen
    assert not any(part in seen for part in (SECRET, "=postgres\n", "hunter22", "PRIVATE"))


async def test_a_command_that_was_approved_for_a_file_gets_that_one(bench):
    file, _ = bench.put(".env", ENV), bench.put("api/.env", ENV)
    command = "grep -l planted .env api/.env; printf A=1 >> .env"
    result = await approved(bench, Terminal(), command=command, sensitive_files=[".env"])
    assert result.text.splitlines()[1:] == [".env"] and file.read_text() == ENV + "A=1"
    assert SECRET not in (await bench.do(ExecuteCode(), code="print(open('.env').read())")).text
    assert not asks(bench, Terminal(), command="ls", sensitive_files=["README.md"])
    await bench.sh("echo lost > .env", sensitive_files=[".env"])
    assert file.read_text() == ENV + "A=1"


async def test_a_command_changes_no_sensitive_file_and_makes_no_start_up_file(bench):
    for name in (".env", "api/.env", ".envrc", "web/index.html"):
        bench.put(name, ENV if name.endswith("env") else "old")
    bench.put("planted/tasks.json")
    bench.put(".vscode/settings.json")
    before = bench.state()
    attempts = [
        *("echo x >> .env", "rm .env", "mv .env seen", "ln .env seen", "mv api .moved"),
        *("echo x > .envrc", "rm .envrc", "echo x > .bashrc", "echo x > web/.envrc"),
        *("ln -s planted web/.vscode", "mv planted web/.vscode", "cp planted/* .vscode"),
        "mv web other; mv other web; echo x > web/.envrc",
    ]
    said = (await bench.sh("; ".join(attempts))).text
    assert bench.state() == before
    assert (
        "needs approval for .env, api/.env, .envrc, .bashrc" in said and "`sensitive_files`" in said
    )


async def test_ordinary_work_is_not_refused(bench):
    bench.put(".env.example", ENV)
    bench.put(".envrc", "export A=1")
    bench.put("test.env", ENV)
    bench.by_hand("git init -q; git add .; git commit -qm first")
    script = """set -e
        git status --short; . ./.envrc; cp .env.example .env; echo B=2 >> .env
        git clone -q . copy; rm -rf copy
        mkdir -p node_modules/a; touch node_modules/a/.envrc; echo done"""
    assert (await bench.sh(script)).text == "done"


async def test_staging_a_file_does_not_unmask_it(bench):
    bench.put(".env", ENV)
    bench.by_hand("git init -q")
    assert "needs approval for .env" in (await bench.sh("git add -A")).text
    assert SECRET not in (await bench.sh("cat .env; git show :.env")).text


async def test_in_the_home_a_command_needs_approval_for_any_dot_file(bench):
    bench.change(workspace=bench.user)
    bench.put(".ssh/id_ed25519", pem())
    file = bench.put(".bashrc", "old\n")
    said = (await bench.sh("cat ~/.ssh/*; echo x > .bashrc; echo x > .xsession")).text
    assert "PRIVATE" not in said and "`sensitive_files`" in said
    assert not (bench.root / ".xsession").exists()
    await approved(bench, Terminal(), command="echo x >> .bashrc", sensitive_files=["~/.bashrc"])
    assert file.read_text() == "old\nx\n"
    wider = decision(bench, Terminal(), command="ssh", sensitive_files=[".ssh/config"])
    assert "could use all of .ssh" in wider.why


async def test_a_large_workspace_is_walked_once_and_the_repository_above_too(bench, monkeypatch):
    monkeypatch.setattr(inventory, "QUICK_SCAN", 1)
    bench.put(".env", ENV)
    bench.put("app/a/b/c/.env", ENV)
    bench.by_hand("git init -q")
    bench.change(workspace=bench.root / "app", run_id="run")
    walks, walk = [], inventory._walk
    monkeypatch.setattr(inventory, "_walk", lambda *args: walks.append(args[2]) or walk(*args))
    for _ in range(2):
        said = (await bench.sh("grep -rh SHOP ..")).text
        assert said.count("SHOP_KEY=") == 2 and SECRET not in said
    assert walks.count(inventory.DEEP_SCAN) == 1


async def test_with_no_sandbox_naming_a_file_asks_and_its_values_are_masked(bench):
    bench.put(".env", ENV)
    bench.change(sandbox="none")
    for command in ("cat .env", "echo x >> $HOME/.bashrc", "cat ~/.ssh/id_rsa"):
        assert asks(bench, Terminal(), command=command), command
    assert not asks(bench, Terminal(), command="cp .env.example .env.new")
    assert run_masker(bench.tool_env).text(ENV) == ENV.replace(SECRET, "[secret:SHOP_KEY]")


def test_a_value_from_the_example_file_is_no_secret(bench):
    for name in (".env", ".env.example"):
        bench.put(name, "SECRET_KEY=change-me-please")
    assert run_masker(bench.tool_env).text("change-me-please") == "change-me-please"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".env", "NODE_ENV=production\nPORT=3000\nAUTH_ENABLED=true\nTOKEN_TTL=3600\nEMPTY=\n"),
        (".env", "API=https://api.example.com/v1\nLOGS=./logs\nB=${A}\nAPP_NAME='My Shop'\n"),
        (".env", 'export A_KEY="<a b>" # why\n# OLD_KEY=<old>\nODD=<f7-k2.x9>\n<bare-token-1>\n'),
        (".env", "A=redis://:<pw>@cache:6379/0\r\nB=<https://hooks.example/T0/a1b2c3d4e5f6g7h8>"),
        (".env", 'CERT_KEY="<one\ntwo>"\nPIN_PASSWORD=<1234>'),
        (".bashrc", "export PATH=$PATH:/opt\nalias l='ls -l'\nexport GH_TOKEN=<abc>\n"),
        (".netrc", "machine a login b password <c>\n"),
        (".pgpass", "<host:5432:db:me:c>\n"),
    ],
)
def test_secrets_are_told_from_settings(name, text):
    plain = text.replace("<", "").replace(">", "")
    spans = values.secret_spans(name, names.kind_of(f"/{name}", ""), plain)
    assert replace_spans(plain, spans, "<>") == re.sub("<[^>]*>", "<>", text)


def test_a_setting_that_is_a_name_or_a_path_is_no_secret():
    plain = (
        "DB=shop_orders\nSTORAGE=s3\nRETRIES=-1\nUPLOADS=data/uploads\nOPTIONS=--max-size=4096\n"
    )
    text = f"{plain}SECRET_VALUE=shop_orders\nSHOP=sk_live_abc\n"
    spans = values.secret_spans(".env", names.SensitiveKind.ENV, text)
    assert {span.name for span in spans} == {"SECRET_VALUE", "SHOP"}
