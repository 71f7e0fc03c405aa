"""What `records` does: from a detector's results to events, and the files that report them."""
