"""Plots, annotated images and HTML."""
