"""Label assignment."""
