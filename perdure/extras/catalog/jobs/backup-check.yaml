summary: Alerts you when a backup is old, small or broken
questions:
  folder: {ask: The folder that holds the backup files, kind: folder}
  hours: {ask: Hours after which a backup is too old, kind: number, default: 26, maximum: 9000}
  kilobytes: {ask: The smallest size of a good backup in kB, kind: number, default: 1}
---
outcome: >-
  The newest file in {input.folder} is under {input.hours} hours old,
  and has at least {input.kilobytes} kB.

trigger: {cron: "0 8 * * *", catch_up: 23h}

# You get one alert when the check starts to fail, and one notice when it passes again.
steps:
  - finish: {outcome: nothing_to_report, reason: The newest backup is good.}

budget: {time: 1h}

verifier:
  # A file that ends in .gz or .tgz is also read to its end, which finds damage.
  - plugin: backup_is_good
    options: {folder: "{input.folder}", hours: "{input.hours}", kilobytes: "{input.kilobytes}"}
    timeout: 30m
    always: true

consumer:
  name: me
  decides: Whether to repair the backup job today.
  quiet: true
