"""Ready jobs, from which `perdure new` and a conversation write contracts."""
