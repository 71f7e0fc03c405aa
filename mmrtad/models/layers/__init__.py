"""Layers that several parts of a network use."""
