summary: Each morning, a log's new errors, by cause
questions:
  log: {ask: The log file, kind: file}
  words: {ask: "Words that mark an error, with | between them", default: error|fatal|critical|panic|exception}
---
outcome: The reader knows which kinds of error the log has, and which to look at first.
instructions: |
  If you are given a difference from the last run, the lines marked + are the new ones: keep to them.
  Group the errors by cause, the serious ones first. Write one line for each group:
  "- N times: `one message, copied exactly`: what it probably means."
  Put nothing else in backticks.

# With no new error, no model is called.
trigger: {cron: "0 8 * * *", catch_up: 12h, when: changed}

sources:
  - command: |
      # The last 200 errors of the log.
      export LC_ALL=C
      errors=$(grep -aiE -e {input.words} {input.log}) || [ $? = 1 ] || exit 1
      printf '%s' "$errors" | tail -n 200 | cut -c 1-500
    skip_if: '\A\s*\Z'

budget: {usd: 0.30, tokens: 200k, time: 10m, per_month: 8}

verifier:
  - report: {matches: '^- \d+ times?: `.{8,}`: \S.{9,}'}
  # Each quoted message must be in the log.
  - {plugin: cites_sources, options: {pattern: '`([^`\n]+)`'}}
  - judge: Do the counts agree with the log, and is no serious kind of new error left out?

consumer:
  name: me
  decides: Which error to look into first.
