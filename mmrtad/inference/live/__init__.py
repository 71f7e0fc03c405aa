"""`watch`: from a live camera to a line for each arrival and departure."""
