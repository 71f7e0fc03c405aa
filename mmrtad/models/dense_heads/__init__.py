"""The shared head, and the decoding of every supported head."""
