summary: Alerts you when a site is down
questions:
  page: {ask: The page, kind: url}
  text: {ask: Words that it always shows}
---
outcome: '{input.page} answers, and shows "{input.text}".'

trigger: {every: 5m}

# A source is tried again, so one lost request raises no alert.
sources:
  - url: "{input.page}"
    timeout: 20s

# You get one alert when the check starts to fail, and one notice when it passes again.
steps:
  - finish: {outcome: nothing_to_report, reason: The site is up.}

budget: {time: 3m, retries: 2}

verifier:
  - {url: "{input.page}", contains: "{input.text}", timeout: 20s, always: true}

consumer:
  name: me
  decides: Whether to repair the site now.
  quiet: true
