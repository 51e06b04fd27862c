"""Applied contracts: applying them, their schedules and their webhooks."""
