"""Plots, annotated pictures and HTML."""
