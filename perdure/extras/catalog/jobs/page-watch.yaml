summary: Tells you when a page, or a part of it, changes
questions:
  page: {ask: "The page, which must work without JavaScript", kind: url}
  part: {ask: "A CSS selector for the part to watch, or Enter for all of it", kind: selector, default: ""}
---
outcome: The reader hears of each change to {input.page}.

# Layout does not count as a change, but a clock on the page does: leave it out with `select`.
trigger: {every: 1h, jitter: 5m, when: changed}

sources:
  - {name: page, url: "{input.page}", select: "{answer.part}"}

# The first run reports all of the text. Later ones mark what is gone with -, and what is new with +.
steps:
  - finish: {outcome: done, report: "{input.page}\n\n```diff\n{source.page.difference}\n```"}

budget: {time: 5m}

verifier:
  - report: {contains: "{input.page}", matches: '^```diff\n\s*[^\s`]'}

consumer:
  name: me
  decides: Whether to act on the change.
