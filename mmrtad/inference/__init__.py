"""From files to detections and results, on any back end. Only a .pth file needs torch."""
