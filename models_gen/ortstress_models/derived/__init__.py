"""Cases made from ONNX's own node tests."""
