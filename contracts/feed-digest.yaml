# yaml-language-server: $schema=./contract.schema.json
# Each morning, a digest of what is new in a feed. With nothing new, no model is called.

inputs:
  feed:
    default: https://example.com/feed.xml  # CHANGE: RSS, Atom or JSON Feed
  interests:
    default: databases and developer tools  # CHANGE

outcome: The reader knows which new entries about {input.interests} are worth opening.
instructions: |
  Pick at most ten entries, the most useful first, and merge those that tell the same story.
  Write one line for each: "- [Title](link): what is new, in one sentence."
  If none fits the reader's interests, there is nothing to report.

trigger:
  cron: "0 7 * * *"
  catch_up: 12h  # A laptop that wakes at nine still gets its digest.
  when: changed  # It runs if any feed has news.

sources:
  # Only the entries that no successful run has seen, so a failed run loses none.
  - feed: "{input.feed}"
  # With more feeds, give each `required: false`. One that is down is then named in the report.
  # - {feed: "https://example.org/news.xml", required: false}

budget: {usd: 0.30, time: 5m, per_day: 1, per_month: 6}

verifier:
  - report: {matches: '^- \[.+\]\(https?://\S+\): \S'}
  - judge: Is every item an entry of the feed, with that entry's own link and no added claim?

consumer:
  name: reader
  decides: Which entries to read in full today.
  quiet: true
  # deliver: "{secret.NOTIFY_URL}"  # Chat, push or mail, besides the inbox.
