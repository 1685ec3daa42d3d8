"""GPU memory, through the driver alone. Only the process that owns the memory calls it, and never the agent."""
