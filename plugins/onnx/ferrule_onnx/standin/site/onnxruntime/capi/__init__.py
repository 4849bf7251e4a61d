"""The modules in which ONNX Runtime defines its names, and from which packages import some."""

from onnxruntime.capi import (
    _pybind_state,
    onnxruntime_inference_collection,
    onnxruntime_pybind11_state,
)
