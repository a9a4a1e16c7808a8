"""Reading, analysing and rewriting ONNX graphs. Nothing here runs a model."""
