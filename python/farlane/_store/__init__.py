"""The checkpoint store. This side copies bytes between tensors and shared memory, and the agent does the rest."""
