channels:
  telegram: {"base_url": "@TELEGRAM@"}
