"""Stream LLM agents to people."""
