summary: Each morning, the day's events from your calendar
secrets:
  CALENDAR_URL: In your calendar's settings, find its private address, which ends in .ics.
---
outcome: The reader knows today's events.

trigger: {cron: "30 6 * * *", catch_up: 12h}

# The address is a secret, since whoever has it can read the calendar.
sources:
  - name: events
    calendar: "{secret.CALENDAR_URL}"
    skip_if: '\A\Z'

steps:
  - finish: {outcome: done, report: "{source.events}"}

budget: {time: 5m}

verifier:
  - report: {matches: '^## .+\nWhen: '}
  - {plugin: covers_sources, options: {pattern: '^(?:## |When: ).+'}}

consumer:
  name: me
  decides: How to plan the day.
