summary: Tells you when a page shows a free slot or stock
questions:
  page: {ask: "The page, which must work without JavaScript", kind: url}
  wanted: {ask: What you are waiting for}
---
outcome: "The reader hears as soon as the page shows this: {input.wanted}."
instructions: |
  If the page shows it, say so in one sentence. Add the line
  Page: "words copied exactly from the page, which show it"
  and then {input.page}
  If the page does not show it, there is nothing to report.
  If the page is a login, a captcha or an error, give up.

# While the page stays the same, no model is called.
trigger: {every: 30m, jitter: 1m, when: changed}

sources:
  - url: "{input.page}"

# A clock on the page makes every look a change. The caps for a day and a month bound that.
budget: {usd: 0.15, tokens: 100k, time: 5m, per_day: 1, per_month: 10}

verifier:
  - report: {contains: "{input.page}"}
  - {plugin: cites_sources, options: {pattern: '^Page: "(.{4,})"'}}
  - judge: "Is there a report if the page shows this, and none if it does not: {input.wanted}?"
    always: true

consumer:
  name: me
  decides: Whether to book or buy now.
  quiet: true
