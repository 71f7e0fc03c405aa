"""`photo`: public COCO detectors from Hugging Face, which find animals without training."""
