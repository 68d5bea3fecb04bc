"""The agent loop, its tools, and the ways to consume a run."""
