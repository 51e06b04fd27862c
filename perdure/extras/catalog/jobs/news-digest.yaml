summary: Each morning, what is worth reading in your feeds
questions:
  feeds: {ask: "Addresses of the feeds, with spaces between them", kind: urls}
  interests: {ask: What interests you most, default: whatever matters most}
---
outcome: The reader knows which new entries are worth opening.
instructions: |
  The reader's interests: {input.interests}
  Pick at most ten entries, the best fit first, and merge those that tell the same story.
  Write one line for each: "- [Title](link): what is new, in one sentence."
  Only if there is no new entry at all is there nothing to report.

trigger: {cron: "0 7 * * *", catch_up: 12h, when: changed}

# A run gets the entries that no successful run has seen, so a failed run loses none.
sources:
  - {feed: "{answer.feeds}"}

budget: {usd: 0.30, tokens: 200k, time: 10m, per_month: 10}

verifier:
  - report: {matches: '^- \[.+\]\(https?://\S+\): \S.{9,}'}
  # A link that no feed has fails the run, and so does silence about new entries.
  - {plugin: cites_sources, options: {pattern: 'https?://[^\s<>)]*[^\s<>).,:;]'}, always: true}
  - judge: Does each line say something specific about its entry, which the sources do not contradict?

consumer:
  name: me
  decides: Which entries to read in full today.
  quiet: true
