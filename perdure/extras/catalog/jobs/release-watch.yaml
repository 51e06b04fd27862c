summary: Tells you when a project has a new release
questions:
  feed: {ask: "Its feed of releases, such as github.com/OWNER/NAME/releases.atom", kind: url}
---
outcome: The reader hears of each new release once.

trigger: {every: 6h}

# A run gets the entries that no successful run has seen, so a failed run loses none.
sources:
  - name: releases
    feed: "{input.feed}"
    select: >-
      [].join('', ['- [', title, '](', link, ')']) | join(`"\n"`, @)
    skip_if: '\A\Z'

steps:
  - finish: {outcome: done, report: "New releases:\n\n{source.releases}"}

budget: {time: 5m}

verifier:
  - report: {matches: '^- \[.+\]\(https?://\S+\)$'}
  - {plugin: covers_sources, options: {pattern: '^- .+'}}

consumer:
  name: me
  decides: Whether to upgrade.
