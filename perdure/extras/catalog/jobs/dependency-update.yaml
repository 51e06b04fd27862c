summary: Each Monday, a tested branch of new dependencies
programs: [git]
questions:
  repository: {ask: The repository's folder, kind: repository, default: .}
  update: {ask: "The command that updates and installs its dependencies, such as `npm update`", kind: command}
  test: {ask: The command that runs its tests, kind: command}
---
outcome: The dependencies are up to date on a branch, and the tests pass there.

trigger: {cron: "0 5 * * 1", catch_up: 3d}

# A run starts from the commit that is checked out, and leaves a branch. Your files stay as they are.
workspace: "{answer.repository}"
worktree: true

steps:
  - terminal: {command: "sh -c {input.update}", timeout: 600}
  - terminal:
      command: |
        (git diff --stat HEAD; git ls-files --others --exclude-standard | sed 's/$/ | new/') |
          head -n 200 | grep . || echo 'The dependencies are up to date.'

# To narrow the network, list your package registry's hosts in place of `true`.
authority: {alone: [terminal], network: true}

budget: {time: 45m}

verifier:
  # The tests load packages that nobody has looked at yet.
  - {command: "sh -c {input.test}", timeout: 15m, sandbox: bubblewrap}

consumer:
  name: me
  decides: Whether to merge the branch.
