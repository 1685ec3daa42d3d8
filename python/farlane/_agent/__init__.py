"""The way to the agent: starting it, and the requests of docs/agent.md."""
