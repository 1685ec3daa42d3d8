"""Transfers between the memory of two processes, by their own addresses."""
