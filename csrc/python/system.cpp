#include <pybind11/stl.h>

#include "platform/memory.h"
#include "platform/threads.h"
#include "python/bindings.h"
#include "runtime/reservation.h"

namespace py = pybind11;

namespace ferrule::python {

void bind_system(py::module_& module) {
  module.def("schedulable_cores", &platform::schedulable_cores);
  module.def("cpu_quota", &platform::cpu_quota, py::arg("root") = "");
  module.def("default_threads", &platform::default_threads);
  module.def("available_memory", &platform::available_memory, py::arg("root") = "");
  module.def("require_memory", &require_memory);
}

}  // namespace ferrule::python
