summary: Alerts you when a backup is old, small or broken
programs: [gzip]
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

budget: {time: 15m}

verifier:
  - command: |
      # The newest backup is recent, large enough and readable.
      fail() { printf '%s\n' "$1"; exit 1; }
      cd {input.folder} || fail "The backup folder cannot be opened."
      newest=$(ls -tp | grep -v '/$' | head -n 1)
      [ -f "$newest" ] || fail "There is no backup file."
      [ -n "$(find -L "./$newest" -mmin -$(({input.hours} * 60)))" ] ||
        fail "$newest is over {input.hours} hours old."
      bytes=$(wc -c < "$newest") || fail "$newest cannot be read."
      [ $((bytes / 1000)) -ge {input.kilobytes} ] || fail "$newest has only $((bytes)) bytes."
      case "$newest" in
        *.gz | *.tgz) gzip -t "./$newest" || fail "$newest is damaged." ;;
      esac
      printf '%s\n' "$newest is recent, and has $((bytes)) bytes."
    always: true

consumer:
  name: me
  decides: Whether to repair the backup job today.
  quiet: true
