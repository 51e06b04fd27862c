summary: Each night, a branch that fixes failing tests
programs: [git]
questions:
  repository: {ask: The repository's folder, kind: repository, default: .}
  install: {ask: "The command that installs its dependencies, if any", kind: command, default: ""}
  test: {ask: The command that runs its tests, kind: command}
---
outcome: The tests pass.
instructions: |
  Run the tests with: {input.test}
  Find the cause of each failure, and make the smallest change that fixes it.
  In the report, say what was wrong and what you changed.

trigger: {cron: "0 3 * * *", catch_up: 12h}

# A run starts from the commit that is checked out, and leaves a branch. Your files stay as they are.
workspace: "{answer.repository}"
worktree: true
setup:
  - {command: "sh -c {input.install}", network: true}

# The model cannot pass by weakening a test. Add what else decides how your tests run.
protect:
  - "**/tests/**"
  - "**/test/**"
  - "**/test_*"
  - "**/*_test.*"
  - "**/*.test.*"
  - "**/*.spec.*"
  - "**/conftest.py"
  - pytest.ini
  - pyproject.toml
  - package.json
  - Makefile

sources:
  # If the tests pass already, no model is called.
  - command: sh -c {input.test} 2>&1 && echo ALL-PASSED || true
    timeout: 15m
    skip_if: 'ALL-PASSED\n\Z'
    trusted: true  # Your own tests print it.

# In the sandbox, the model's commands have no network.
tools: [files, terminal]
authority: {alone: [terminal]}

budget: {usd: 2, tokens: 2M, time: 1h, per_month: 30}

verifier:
  - {command: "sh -c {input.test}", timeout: 15m}

consumer:
  name: me
  decides: Whether to merge the branch.
