"""Boxes, detections, the letterbox and NMS. No torch."""
