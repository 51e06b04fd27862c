- call:
    write_file:
      path: NOTES.md
      content: |
        # What is new in 1.4.0

        - Notes can be exported as CSV (#41).
        - Search finds words with accents (#44).
        - `--legacy-sync` is gone: use `--sync` (#47).
# The worker is killed during this delay, which stands for a model's time to think.
- delay: 3s
  call:
    write_file:
      path: ANNOUNCEMENT.txt
      content: |
        Version 1.4.0 exports notes as CSV, and its search finds words with accents.
        If you use --legacy-sync, switch to --sync before you upgrade.
- say: The notes for 1.4.0 cover three changes. One breaks scripts, as --legacy-sync is gone.
