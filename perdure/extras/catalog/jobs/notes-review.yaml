summary: Each Friday, themes and open items in your notes
questions:
  folder: {ask: The folder of your notes, kind: folder}
---
outcome: The reader knows what this week's notes were about, and what is still open.
instructions: |
  Write under 400 words, with the headings "## Themes" and "## Open items".
  End each point with the note that it comes from, in square brackets: [ideas/plan.md].

trigger: {cron: "0 16 * * 5", catch_up: 3d}

sources:
  - command: |
      # The first 400 lines of each note that changed in the past week.
      cd {input.folder} || exit 1
      find . -type f -mtime -7 ! -path '*/.*' \( -name '*.md' -o -name '*.txt' -o -name '*.org' \) |
        sort | while IFS= read -r note; do
          printf '\n[%s]\n' "${note#./}"
          head -n 400 "$note" || exit 1
        done
    skip_if: '\A\Z'

budget: {usd: 0.50, tokens: 300k, time: 10m, per_month: 4}

verifier:
  - report: {contains: ["## Themes", "## Open items"], matches: '\S.{15,} \[.+\]'}
  - {plugin: cites_sources, options: {pattern: '\[[^\[\]\n]+\.(?:md|txt|org)\]'}}
  - judge: Is each point specific, and not contradicted by the notes?

consumer:
  name: me
  decides: What to take up next week.
