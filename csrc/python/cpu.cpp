#include <pybind11/stl.h>

#include "cpu/kernels/kernels.h"
#include "platform/float_mode.h"
#include "python/bindings.h"
#include "python/convert.h"
#include "python/gil.h"

namespace py = pybind11;

namespace ferrule::python {
namespace {

// Copies between two layouts of one shape, on the CPU's own kernel.
void copy_strided(cpu::Loader& loader, const Layout& to, void* target, const Layout& from,
                  const void* source) {
  if (to.count() == 0) return;
  std::byte* const data[] = {static_cast<std::byte*>(target),
                             static_cast<std::byte*>(const_cast<void*>(source))};
  Randomness unused{0, 0};
  Queue queue;
  const Kernel kernel = cpu::make_copy(loader, Attributes({}));
  kernel({{to, from}, {}, loader.threads})
      .run({data, nullptr, 0, nullptr, loader.threads, unused, queue, RunError::kNoSite});
}

// Whether this array and those that it views have one reference each.
bool is_only_view(py::handle array) {
  while (py::isinstance<py::array>(array)) {
    if (array.ref_count() != 1) return false;
    array = py::reinterpret_borrow<py::array>(array).base();  // which its view keeps alive
  }
  return true;
}

}  // namespace

void bind_cpu(py::module_& module) {
  module.def("instruction_sets", &cpu::instruction_sets);
  py::classh<Weights>(module, "Weights")
      .def(py::init([](const py::array& array, bool is_private) {
        const auto is_alone = [is_private, view = py::handle(array)] {
          const py::gil_scoped_acquire gil;
          return is_private && is_only_view(view);
        };
        return Weights(layout_of(array), hold(array), is_alone);
      }))
      .def("copy_to",
           [](const Weights& weights, py::array target) {
             weights.copy_to(layout_of(target), static_cast<std::byte*>(target.mutable_data()));
           })
      .def_property_readonly("packed_bytes", &Weights::packed_bytes);
  py::classh<cpu::Loader>(module, "CpuLoader")
      .def(py::init([](const std::string& instruction_set, bool allows_quick_methods, int threads,
                       bool pretends_spare_adders) {
        const platform::Features pretend = pretends_spare_adders * platform::kSpareAdders;
        return cpu::Loader{cpu::Catalog(instruction_set, pretend), allows_quick_methods, threads};
      }))
      .def_property_readonly(
          "routines", [](const cpu::Loader& loader) { return loader.catalog.routines().name; })
      .def("microkernel",
           [](const cpu::Loader& loader, const std::string& left) -> const char* {
             const auto is_general = [](const cpu::Microkernel& kernel) {
               return kernel.max_weight == 0 && !kernel.round_right;
             };
             const cpu::Microkernel* kernel = loader.catalog.find(dtype_named(left), is_general);
             return kernel ? kernel->name : nullptr;
           })
      .def("kernels",
           [](std::shared_ptr<cpu::Loader> loader) -> KernelLoader {
             return [loader](const std::string& name, const Attributes& attributes) {
               const platform::DefaultFloatMode mode;
               return cpu::make_kernel(name, *loader, attributes);
             };
           })
      .def_static("adopt",
                  [](const py::array& array, const std::string& dtype) {
                    return Tensor{dtype_named(dtype), layout_of(array).shape, hold(array)};
                  })
      .def("constant", [](cpu::Loader& loader, const py::array& array, const std::string& dtype) {
        const Layout from = layout_of(array), to = Layout::dense(from.dtype, from.shape);
        const void* const source = array.data();
        const ReleasedGil no_gil;
        Memory memory = loader.store.allocate(checked_count(to.shape) * size_of(to.dtype));
        copy_strided(loader, to, memory.get(), from, source);
        return Tensor{dtype_named(dtype), to.shape, std::move(memory)};
      });
}

}  // namespace ferrule::python
