summary: Alerts you before a disk is full
questions:
  folder: {ask: A folder on the disk, kind: folder, default: "~"}
  percent: {ask: Percent in use at which to alert, kind: number, default: 90, maximum: 100}
---
outcome: The disk of {input.folder} is under {input.percent}% full.

trigger: {every: 1h}

# You get one alert when the check starts to fail, and one notice when it passes again.
steps:
  - finish: {outcome: nothing_to_report, reason: The disk has room.}

budget: {time: 2m}

verifier:
  - plugin: disk_has_room
    options: {folder: "{input.folder}", percent: "{input.percent}"}
    always: true

consumer:
  name: me
  decides: Whether to free some room today.
  quiet: true
