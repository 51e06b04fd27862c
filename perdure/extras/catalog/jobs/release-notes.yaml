summary: Drafts release notes from the commits since a tag
programs: [git]
questions:
  repository: {ask: The repository's folder, kind: repository, default: .}
---
outcome: The maintainer has release notes that account for every commit since the last tag.
instructions: |
  Write for the project's users, under "## Breaking", "## Added", "## Fixed" and "## Internal".
  Leave out an empty heading, and merge the commits that make one change.
  Write one line for each change: "- What a user gains or must do. [hash] [hash]"

trigger: {cron: "0 14 * * 5", catch_up: 3d}

sources:
  - command: |
      # The commits since the last tag, or the newest 200 of them.
      cd {input.repository} || exit 1
      tag=$(git describe --tags --abbrev=0 2>/dev/null)
      git log --no-merges -n 200 --format='[%h] %s%n%w(0,4,4)%b' "${tag:+refs/tags/$tag..}HEAD" --
    skip_if: '\A\Z'

budget: {usd: 0.50, tokens: 300k, time: 10m, per_month: 4}

verifier:
  - report: {matches: ['^## (Breaking|Added|Fixed|Internal)', '^- [^\[\n]{10,}.*\[[0-9a-f]{4,}\]']}
  # No commit is left out, and none is made up.
  - {plugin: covers_sources, options: {pattern: '^\[[0-9a-f]{4,}\]'}}
  - {plugin: cites_sources, options: {pattern: '\[[0-9a-f]{4,}\]'}}
  - judge: Does each line say what changed, in a way that its commits do not contradict?

consumer:
  name: me
  decides: Whether to release, and in which words.
