# yaml-language-server: $schema=./contract.schema.json
# Each night, a branch that makes a repository's failing tests pass. Your checkout is not touched.

workspace: .  # CHANGE: the repository, unless this file is in it

inputs:
  install:
    default: python3 -m venv .venv && .venv/bin/pip install -q -e . pytest  # CHANGE
  test:
    default: .venv/bin/python -m pytest -q  # CHANGE

outcome: The tests pass.
instructions: |
  Run the tests with: {input.test}
  Find the cause of each failure, and make the smallest change that fixes it.
  In the report, say what was wrong and what you changed.

trigger: {cron: "0 3 * * *"}

worktree: true
setup: sh -c {input.install}
protect: [tests/**, "**/conftest.py", pytest.ini, pyproject.toml]  # CHANGE

sources:
  # If the tests pass already, no model is called.
  - command: sh -c {input.test} 2>&1 && echo ALL-PASSED || true
    timeout: 10m
    skip_if: 'ALL-PASSED\n\Z'

tools: [files, terminal]
authority: {alone: terminal}

budget: {usd: 2, time: 45m, per_day: 4, per_month: 40}

verifier:
  - command: sh -c {input.test}

consumer:
  name: maintainer
  decides: Whether to merge the branch.
