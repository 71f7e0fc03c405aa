"""One reader for each label format, all yielding the same checked records. No torch."""
