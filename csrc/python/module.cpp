#include "python/bindings.h"

PYBIND11_MODULE(_native, module) {
  module.doc() = "Ferrule's runtime. core/ferrule/_native.pyi has the signatures.";
  ferrule::python::bind_program(module);
  ferrule::python::bind_executor(module);
  ferrule::python::bind_cpu(module);
  ferrule::python::bind_cuda(module);
  ferrule::python::bind_dlpack(module);
}
