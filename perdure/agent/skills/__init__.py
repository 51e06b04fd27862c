"""Skills, in the Agent Skills format."""
