"""The ONNX frontend of Ferrule."""
