"""The bytes of this process: where they lie, and how they reach the agent."""
