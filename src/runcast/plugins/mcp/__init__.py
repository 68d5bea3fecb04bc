"""MCP servers as tools and as apps. Only `session` imports the `mcp` package."""
