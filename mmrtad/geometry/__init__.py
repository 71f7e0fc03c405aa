"""Box and picture geometry that needs no torch."""
