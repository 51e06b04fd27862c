"""The Temporal server and client: connecting, starting workflows and keeping Schedules."""
