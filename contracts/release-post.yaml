# yaml-language-server: $schema=./contract.schema.json
# Drafts a Mastodon post for a new release, and sends it only after you approve its exact text:
#   perdure approvals list, then perdure approve ID or perdure deny ID --why "..."
#
# It needs a token with the scope write:statuses: perdure config set MASTODON_TOKEN
# The calls were tested against a stand-in, and not against a real Mastodon server.

inputs:
  releases:
    default: https://example.com/releases.atom  # CHANGE: your project's release feed
  server:
    default: https://social.example.com  # CHANGE

outcome: The newest release is announced in one post that a person has approved.
instructions: |
  Announce only the newest stable release. Say what its users gain, in plain words and with
  no hashtags. Then report the post's address.
  If the post is denied with a request for changes, make them and try again.
  If it is not wanted, or no release is stable, there is nothing to report.
  If nobody answered, give up, so that the next run offers the release again.

trigger: {cron: "0 10 * * 1-5", catch_up: 6h}

sources:
  - feed: "{input.releases}"
    skip_if: '\A\Z'  # Skips the whole run. With several feeds, use `when: changed` instead.

tools: [publish]
actions:
  publish:
    description: Publish a post. The link is added after the text.
    params:
      text: {type: string, pattern: '^[\s\S]{1,450}$', description: At most 450 characters.}
      link: {type: string, pattern: '^https?://\S+$', description: The release's link in the feed.}
    do:
      post: "{input.server}/api/v1/statuses"
      headers: {Authorization: "Bearer {secret.MASTODON_TOKEN}"}
      json: {status: "{param.text}\n\n{param.link}"}
    # Mastodon drops a repeat with the same Idempotency-Key for an hour.
    idempotent: true
    key_lifetime: 1h
    undo: {delete: "{input.server}/api/v1/statuses/{result.id}"}
    once_per: "{param.link}"

authority:
  ask: [publish]
  wait: 20h  # No answer means no, in time for the next day's run.

budget: {usd: 0.20, tool_calls: 6, time: 5m, per_day: 1, per_month: 3}

verifier:
  - {effect: publish, at_least: 1, at_most: 1}
  - report: {contains: "{input.server}"}

recovery: {on_failure: keep}  # A badly worded report is no reason to delete an approved post.

consumer:
  name: maintainer
  decides: Whether the post goes out, and in which words.
  quiet: true
