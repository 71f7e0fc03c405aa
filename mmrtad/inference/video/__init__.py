"""Reading and writing videos, in worker processes."""
