"""HTTP, the web inbox, chat services, ACP and MCP. Each is a thin layer over the client."""
