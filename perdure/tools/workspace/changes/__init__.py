"""What a call changed in the workspace: recording it, keeping what it displaced, and undoing it."""
