#include <pybind11/numpy.h>

#include "python/bindings.h"

PYBIND11_MODULE(_native, module) {
  module.doc() = "Ferrule's runtime. core/ferrule/_native.pyi has the signatures.";
  // pybind11 imports NumPy on first use, and that must not be left to a daemon thread; see gil.h.
  pybind11::dtype::of<float>();
  ferrule::python::bind_program(module);
  ferrule::python::bind_system(module);
  ferrule::python::bind_model(module);
  ferrule::python::bind_cpu(module);
  ferrule::python::bind_cuda(module);
  ferrule::python::bind_dlpack(module);
}
