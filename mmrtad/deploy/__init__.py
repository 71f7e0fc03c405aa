"""From a trained detector to the network that is deployed, in PyTorch, ONNX or OpenVINO."""
