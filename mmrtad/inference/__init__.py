"""From files to detections and results, on any back end. Nothing here needs torch."""
