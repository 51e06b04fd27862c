summary: Each Friday, repositories with unpushed work
programs: [git]
questions:
  folder: {ask: The folder that holds your repositories, kind: folder}
---
outcome: The reader knows which repositories in {input.folder} have work that is not pushed.

trigger: {cron: "0 16 * * 5", catch_up: 3d}

sources:
  - name: work
    command: |
      # The repositories, up to two folders down, with changed files or unpushed commits.
      cd {input.folder} || exit 1
      for marker in .git */.git */*/.git; do
        [ -e "$marker" ] || continue
        found=yes repository=$(dirname "./$marker")
        status=$(git -C "$repository" --no-optional-locks status --porcelain) || exit 1
        files=$(printf '%s' "$status" | grep -c .)
        commits=$(git -C "$repository" rev-list --count --branches --not --remotes) || exit 1
        [ "$files$commits" = 00 ] ||
          printf -- '- %s: changed files: %s, unpushed commits: %s\n' "${repository#./}" "$files" "$commits"
      done
      [ -n "$found" ] || { echo "This folder holds no repository." >&2; exit 1; }
    timeout: 5m
    skip_if: '\A\Z'

steps:
  - finish: {outcome: done, report: "Work in {input.folder} that is not pushed:\n\n{source.work}"}

budget: {time: 10m}

verifier:
  - report: {matches: '^- .+: changed files: \d+, unpushed commits: \d+$'}
  - {plugin: covers_sources, options: {pattern: '^- .+'}}

consumer:
  name: me
  decides: What to commit and push before the weekend.
