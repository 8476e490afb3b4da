"""Compiles a torch network and its objective to the ONNX graphs of a bundle."""
