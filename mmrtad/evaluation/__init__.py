"""Scores from label records and detections. No torch."""
