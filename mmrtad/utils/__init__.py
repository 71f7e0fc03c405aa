"""Files, image decoding, options, ranks and tables. No torch."""
