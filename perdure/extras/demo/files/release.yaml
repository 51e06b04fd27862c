name: demo-release
outcome: VERSION says 1.4.0, and CHANGELOG.md has a section for 1.4.0.
instructions: |
  Edit those two files, then report in one sentence.
  The release check runs after your report, so leave it to the verifier.
workspace: project
sources:
  - file: VERSION
  - file: CHANGELOG.md
  - file: changes/*.txt
tools: [write_file, patch]
authority:
  # Only QA signs off.
  refuse:
    - {tool: write_file, when: {path: "signoffs/*"}}
    - {tool: patch, when: {path: "signoffs/*"}}
budget: {tokens: 100000, model_calls: 12, time: 10m}
verifier:
  - file: VERSION
    contains: 1.4.0
  - command: /bin/sh check-release.sh 1.4.0
# No repair, because no edit of the model's could supply a sign-off.
recovery: {on_failure: compensate, repairs: 0}
consumer:
  name: maintainer
  decides: Whether to tag the release.
