summary: Alerts you before a TLS certificate expires
questions:
  host: {ask: "The host, with its port unless that is 443", kind: host}
  days: {ask: Days of warning, kind: number, default: 14, maximum: 365}
---
outcome: The certificate of {input.host} is trusted, and lasts {input.days} more days.

trigger: {cron: "0 8 * * *", catch_up: 23h}

# You get one alert when the check starts to fail, and one notice when it passes again.
steps:
  - finish: {outcome: nothing_to_report, reason: The certificate is good.}

budget: {time: 3m}

verifier:
  - plugin: certificate_lasts
    options: {host: "{input.host}", days: "{input.days}"}
    timeout: 2m
    always: true

consumer:
  name: me
  decides: Whether to renew the certificate today.
  quiet: true
