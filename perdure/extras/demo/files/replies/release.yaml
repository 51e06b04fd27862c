- call:
    write_file: {path: VERSION, content: "1.4.0\n"}
- call:
    patch:
      path: CHANGELOG.md
      old_string: "## 1.3.0"
      new_string: |-
        ## 1.4.0

        - Notes can be exported as CSV.
        - Search finds words with accents.
        - `--legacy-sync` is gone: use `--sync`.

        ## 1.3.0
- say: Version 1.4.0 is ready to tag.
