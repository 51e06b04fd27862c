name: demo-release-notes
outcome: NOTES.md and ANNOUNCEMENT.txt tell users what changes in version 1.4.0.
instructions: |
  First write NOTES.md, with a line for each change and its number, such as #41.
  Once that is written, write ANNOUNCEMENT.txt: two sentences that name the version.
  Then report in one or two sentences.
workspace: project
sources:
  - file: changes/*.txt
  - file: CHANGELOG.md
tools: [write_file]
# Tokens, since a local model may have no price. A call that a crash cuts off counts in full.
budget: {tokens: 100000, model_calls: 12, time: 10m}
verifier:
  - file: NOTES.md
    contains: ["41", "44", "47"]
  - file: ANNOUNCEMENT.txt
    contains: "1.4"
consumer:
  name: maintainer
  decides: Whether the notes can be published.
  deliver: file:reports/notes.md
