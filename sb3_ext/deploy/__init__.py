"""Private. Exporting an agent as one ONNX file."""
