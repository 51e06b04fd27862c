summary: Pull requests on GitHub that await your review
questions:
  search: {ask: The search, default: "is:pr is:open draft:false archived:false review-requested:@me", asked: false}
  server: {ask: GitHub's API, kind: url, default: "https://api.github.com", asked: false}
secrets:
  GITHUB_TOKEN: Make a token that can read your pull requests, at https://github.com/settings/tokens
---
outcome: The reader knows which pull requests wait for their review, the oldest first.

trigger: {cron: "0 9 * * 1-5", catch_up: 6h}

sources:
  - name: waiting
    url: "{input.server}/search/issues?q={input.search}&sort=created&order=asc&per_page=50"
    headers: {Authorization: "Bearer {secret.GITHUB_TOKEN}"}
    select: >-
      items[].join('', ['- ', html_url, ' by ', user.login, ': ', title]) | join(`"\n"`, @)
    skip_if: '\A\Z'

steps:
  - finish: {outcome: done, report: "These wait for your review:\n\n{source.waiting}"}

budget: {time: 5m}

verifier:
  - report: {matches: '^- https?://\S+/pull/\d+ by \S+: \S'}
  - {plugin: covers_sources, options: {pattern: '^- \S+'}}

consumer:
  name: me
  decides: What to review first today.
