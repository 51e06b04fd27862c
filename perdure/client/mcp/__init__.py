"""Adding, listing and importing MCP servers."""
