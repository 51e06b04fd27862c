"""The limits on audio. The docs state them."""

LONGEST_AUDIO_MINUTES = 10
LONGEST_SPOKEN = 3000
"""Characters of a reply."""
LONGEST_TRANSCRIPT = 50_000
"""In characters."""

TRANSCRIBE_SECONDS = 600
SPEAK_SECONDS = 180
DOWNLOAD_SECONDS = 900
MOST_AT_ONCE = 2
"""Models that one process has running, each of which may need a gigabyte of memory."""
